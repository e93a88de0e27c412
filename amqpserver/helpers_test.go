package amqpserver_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/frame"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a server whose broker has the queue "q".
type rig struct {
	*testing.T
	broker *warren.Broker
	queue  *warren.Queue
	server *amqpserver.Server
	log    logBuffer
}

func newRig(t *testing.T) *rig { return newLimitedRig(t, 0) }

func newLimitedRig(t *testing.T, memoryLimit int) *rig {
	r := &rig{T: t}
	var err error
	r.broker, err = warren.Open(&warren.Options{MemoryLimit: memoryLimit, Logger: slog.New(slog.NewTextHandler(&r.log, nil))})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.broker.Close()) })
	r.queue, err = r.broker.DeclareQueue("q", &warren.QueueOptions{Durable: true})
	require.NoError(t, err)
	r.configure(nil)
	return r
}

// bubble runs a test in virtual time.
func bubble(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t)) })
}

// each runs every case of a table in a bubble of its own.
func each[Case any](t *testing.T, cases map[string]Case, test func(*rig, Case)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { bubble(t, func(r *rig) { test(r, c) }) })
	}
}

// configure starts another server for the connections that follow.
func (r *rig) configure(options *amqpserver.Options) {
	server := amqpserver.New(r.broker, options)
	r.Cleanup(func() { assert.NoError(r, server.Close()) })
	r.server = server
}

func (r *rig) enqueue(body string) {
	require.NoError(r, r.queue.Publish(r.Context(), warren.Message{Body: []byte(body), DeliveryMode: warren.Persistent}))
}

// holding returns a peer that consumes "q" and has not acked its one message.
func (r *rig) holding() *peer {
	r.enqueue("held")
	p := r.open()
	p.consume()
	require.Equal(r, "held", p.delivery())
	return p
}

func (r *rig) requireRequeued() {
	r.Helper()
	synctest.Wait()
	d, ok, err := r.queue.Get()
	require.NoError(r, err)
	require.True(r, ok, "the message has not come back")
	require.Equal(r, "held", d.BodyString())
	require.True(r, d.Redelivered())
	require.NoError(r, d.Ack())
}

func (r *rig) logged() string {
	synctest.Wait()
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	return r.log.text.String()
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// peer is a client that sends whatever it is told to. Its pipe has no buffer.
type peer struct {
	*testing.T
	socket net.Conn
	frames frame.Reader

	// What it says in the handshake.
	capabilities        warren.Table
	mechanism, response string
	channelMax          uint16
	frameMax            uint32
	heartbeat           uint16
	virtualHost         string
}

func (r *rig) dial() *peer { return r.dialThrough(func(socket net.Conn) net.Conn { return socket }) }

func (r *rig) dialThrough(wrap func(net.Conn) net.Conn) *peer {
	near, far := net.Pipe()
	server := r.server
	go func() { _ = server.ServeConn(wrap(far)) }() // the peer sees a refusal as a hang-up
	return r.peerOn(near)
}

func (r *rig) peerOn(socket net.Conn) *peer {
	return &peer{
		T: r.T, socket: socket, frames: frame.Reader{Source: socket, MaxPayload: 131072},
		capabilities: warren.Table{"authentication_failure_close": true, "connection.blocked": true, "consumer_cancel_notify": true},
		mechanism:    "PLAIN", response: "\x00guest\x00guest", channelMax: 2047, frameMax: 131072, virtualHost: "/",
	}
}

// open returns a peer that has logged in and opened channel 1.
func (r *rig) open() *peer { return r.dial().open() }

func (p *peer) open() *peer {
	p.Helper()
	require.Equal(p, frame.ConnectionOpenOK, p.handshake().method)
	p.call(openChannel(1), frame.ChannelOpenOK)
	return p
}

// handshake goes as far as the server lets it, and returns the last answer.
func (p *peer) handshake() answer {
	p.send(frame.ProtocolHeader)
	p.expect(frame.ConnectionStart)
	p.send(method(0, frame.ConnectionStartOK, warren.Table{"capabilities": p.capabilities}, p.mechanism, long(p.response), "en_US"))
	if a := p.next(); a.method != frame.ConnectionTune {
		return a
	}
	p.send(method(0, frame.ConnectionTuneOK, p.channelMax, p.frameMax, p.heartbeat) + method(0, frame.ConnectionOpen, p.virtualHost, "", bits(0)))
	return p.next()
}

func (p *peer) send(frames string) {
	p.Helper()
	_, err := io.WriteString(p.socket, frames)
	require.NoError(p, err)
}

// push sends as much as the server takes, and returns when it takes no more.
func (p *peer) push(frames string) {
	go func() { _, _ = io.WriteString(p.socket, frames) }() // the server may hang up first
	synctest.Wait()
}

// answer is a frame from the server or, if it is zero, a hang-up.
type answer struct {
	frame.Arguments
	kind   frame.Type
	method frame.Method
}

func (p *peer) next() answer {
	p.Helper()
	f, err := p.frames.Next()
	if err != nil {
		require.ErrorIs(p, err, io.EOF)
		return answer{}
	}
	a := answer{Arguments: f.Arguments(), kind: f.Type}
	if f.Type == frame.TypeMethod {
		a.method = frame.Method(a.Uint32())
	}
	return a
}

// String gives a close with its code and text, and any other method by its name.
func (a answer) String() string {
	switch {
	case a.kind == 0:
		return hangUp
	case a.kind != frame.TypeMethod:
		return fmt.Sprint("frame of type ", a.kind)
	case a.method == frame.ConnectionClose || a.method == frame.ChannelClose:
		return fmt.Sprintf("%v %d %s", a.method, a.Uint16(), a.Short())
	}
	return a.method.String()
}

const hangUp = "hang-up"

// hear requires the next answer, heartbeats apart, to read as wanted.
func (p *peer) hear(wanted string) *answer {
	p.Helper()
	a := p.next()
	for a.kind == frame.TypeHeartbeat {
		a = p.next()
	}
	require.Equal(p, wanted, a.String())
	return &a
}

func (p *peer) expect(m frame.Method) *answer {
	p.Helper()
	return p.hear(m.String())
}

// hearAfter is hear for what must take exactly that long in virtual time.
func (p *peer) hearAfter(wait time.Duration, wanted string) {
	p.Helper()
	start := time.Now()
	p.hear(wanted)
	require.Equal(p, wait, time.Since(start))
}

func (p *peer) call(request string, reply frame.Method) *answer {
	p.Helper()
	p.send(request)
	return p.expect(reply)
}

func (p *peer) consume() { p.call(consume(bits(0)), frame.BasicConsumeOK) }

func (p *peer) delivery() string {
	p.Helper()
	p.expect(frame.BasicDeliver)
	return p.body()
}

func (p *peer) body() string {
	header := p.next()
	require.Equal(p, frame.TypeHeader, header.kind)
	header.Uint32()
	var body []byte
	for size := header.Uint64(); uint64(len(body)) < size; {
		part := p.next()
		require.Equal(p, frame.TypeBody, part.kind)
		body = append(body, part.Rest()...)
	}
	return string(body)
}

// Fields of a method, besides numbers, short strings and tables.
type (
	bits byte
	long string
	raw  string
)

func encode(kind frame.Type, channel uint16, fields ...any) string {
	var b frame.Buffer
	b.Begin(kind, channel)
	for _, f := range fields {
		switch f := f.(type) {
		case bits:
			b.Raw(string([]byte{byte(f)}))
		case uint16:
			b.Uint16(f)
		case uint32:
			b.Uint32(f)
		case uint64:
			b.Uint64(f)
		case string:
			b.Short(f)
		case long:
			b.Long(string(f))
		case raw:
			b.Raw(string(f))
		default:
			b.Long(table(f.(warren.Table)))
		}
	}
	b.End()
	return string(bytes.Join(b.AppendPieces(nil), nil))
}

func table(t warren.Table) string {
	encoded, err := field.Encode(t)
	if err != nil {
		panic(err)
	}
	return string(encoded)
}

func method(channel uint16, m frame.Method, fields ...any) string {
	return encode(frame.TypeMethod, channel, append([]any{uint32(m)}, fields...)...)
}

const (
	reserved            = uint16(0)
	noArgs              = long("")
	optional, mandatory = bits(0), bits(1)
)

var (
	heartbeat       = encode(frame.TypeHeartbeat, 0)
	closeConnection = method(0, frame.ConnectionClose, uint16(200), "", uint32(0))
	closeChannel    = method(1, frame.ChannelClose, uint16(200), "", uint32(0))
	selectConfirms  = method(1, frame.ConfirmSelect, bits(0))
	inspectQueue    = method(1, frame.QueueDeclare, reserved, "q", bits(1), noArgs)
	get             = method(1, frame.BasicGet, reserved, "q", bits(0))
	beginPublish    = method(1, frame.BasicPublish, reserved, "", "q", optional)
)

func openChannel(number uint16) string { return method(number, frame.ChannelOpen, "") }

func consume(flags bits) string {
	return method(1, frame.BasicConsume, reserved, "q", "tag", flags, noArgs)
}

func header(channel uint16, size int) string {
	return encode(frame.TypeHeader, channel, uint16(60), reserved, uint64(size), uint16(0))
}

func bodyFrame(channel uint16, part string) string {
	return encode(frame.TypeBody, channel, raw(part))
}

// publish is a message of one frame, for the default exchange.
func publish(key string, flags bits, body string) string {
	return method(1, frame.BasicPublish, reserved, "", key, flags) + header(1, len(body)) + bodyFrame(1, body)
}
