//go:build !unix

package amqpserver

import "net"

// immediateWriter does not exist here, so the writer does all the writing.
type immediateWriter struct{}

func newImmediateWriter(net.Conn) *immediateWriter { return nil }

func (*immediateWriter) write([]byte) int { return 0 }
