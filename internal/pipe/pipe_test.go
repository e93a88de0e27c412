package pipe

import (
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func write(c *Conn, size int) error {
	_, err := c.Write(make([]byte, size))
	return err
}

func TestWhatWasWrittenBeforeACloseCanBeRead(t *testing.T) {
	client, server := New("client", "server")
	require.NoError(t, write(server, 3))
	require.NoError(t, server.Close())
	got, err := io.ReadAll(client)
	require.NoError(t, err)
	assert.Len(t, got, 3)
	assert.ErrorIs(t, write(client, 1), io.ErrClosedPipe)
	assert.ErrorIs(t, write(server, 1), net.ErrClosed)
}

func TestTheClientNeverWaitsButHasALimit(t *testing.T) {
	client, _ := New("client", "server")
	require.NoError(t, write(client, 4*serverWindow))
	assert.ErrorIs(t, write(client, clientLimit), errTooFarAhead)
}

func TestTheServerWaitsForItsClientUntilTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := New("client", "server")
		start := time.Now()
		require.NoError(t, server.SetDeadline(start.Add(time.Minute)))
		require.NoError(t, write(server, serverWindow))
		assert.ErrorIs(t, write(server, 1), os.ErrDeadlineExceeded)
		assert.Equal(t, time.Minute, time.Since(start))

		require.NoError(t, server.SetDeadline(time.Time{}))
		time.AfterFunc(time.Hour, func() { _, _ = client.Read(make([]byte, 1)) })
		assert.NoError(t, write(server, 1))
	})
}

func TestADeadlineCanBeMovedEitherWayDuringARead(t *testing.T) {
	for _, moved := range []time.Duration{time.Minute, 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			client, _ := New("client", "server")
			start := time.Now()
			require.NoError(t, client.SetReadDeadline(start.Add(time.Hour)))
			time.AfterFunc(time.Second, func() { assert.NoError(t, client.SetReadDeadline(start.Add(moved))) })
			_, err := client.Read(make([]byte, 1))
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			assert.Equal(t, moved, time.Since(start))
		})
	}
}

func TestAnEndIsIdleOnlyWhileItsReaderWaitsForMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := New("client", "server")
		defer client.Close()
		require.NoError(t, write(client, 1))
		assert.False(t, server.Idle())
		go func() { _, _ = io.ReadAll(server) }()
		synctest.Wait()
		assert.True(t, server.Idle())
	})
}
