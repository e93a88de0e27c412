package amqpserver_test

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/frame"
)

// smallBuffers makes the server's sockets fill up soon.
type smallBuffers struct{ net.Listener }

func (l smallBuffers) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return socket, socket.(*net.TCPConn).SetWriteBuffer(32 << 10)
}

// Each message comes alone, so the publisher's reader writes to the consumer's
// socket until that takes only a part.
func TestAConsumerWhoseSocketIsFullHoldsUpNoPublisherAndMissesNothing(t *testing.T) {
	const count = 1000
	r := newRig(t)
	address := r.serve(smallBuffers{listen(t)})
	open := func() *peer {
		socket, err := net.Dial("tcp", address)
		require.NoError(t, err)
		t.Cleanup(func() { socket.Close() })
		return r.peerOn(socket).open()
	}
	consumer, publisher, padding := open(), open(), strings.Repeat(" ", 3001)
	consumer.call(consume(bits(1<<1)), frame.BasicConsumeOK)
	publisher.call(selectConfirms, frame.ConfirmSelectOK)
	for i := range count {
		publisher.call(publish("q", optional, strconv.Itoa(i)+padding), frame.BasicAck)
	}
	for i := range count {
		require.Equal(t, strconv.Itoa(i)+padding, consumer.delivery())
	}
}
