package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/warren/warren/internal/frame"
)

const (
	pingInterval    = 100 * time.Millisecond
	largestGreeting = 8192
)

// ping waits for a server to begin an AMQP handshake, which it does only once it
// is ready. An open port is not enough: a container's is open before that.
func ping(ctx context.Context, address string, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var cause error
	for {
		err := awaitGreeting(ctx, address)
		if err == nil {
			return nil
		}
		if cause == nil || ctx.Err() == nil { // a try that was cut short says less
			cause = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("no server is ready at %s: %w", address, cause)
		case <-time.After(pingInterval):
		}
	}
}

func awaitGreeting(ctx context.Context, address string) error {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Now()) })()
	if _, err := io.WriteString(socket, frame.ProtocolHeader); err != nil {
		return err
	}
	frames := frame.Reader{Source: socket, MaxPayload: largestGreeting}
	f, err := frames.Next()
	if err != nil {
		return fmt.Errorf("no answer in AMQP 0-9-1: %w", err)
	}
	arguments := f.Arguments()
	if f.Type != frame.TypeMethod || frame.Method(arguments.Uint32()) != frame.ConnectionStart {
		return errors.New("the answer is not AMQP's connection.start")
	}
	return nil
}
