package amqpserver

import (
	"fmt"
	"sync"

	"github.com/warren/warren/internal/frame"
)

// largestAssembly bounds the incomplete messages on all a connection's channels
// together, unless one message may be larger.
const largestAssembly = 256 << 20

type stage uint8

const (
	awaitingMethod stage = iota
	awaitingHeader
	awaitingBody
)

// incoming is a message on its way in: a method, a header, and body frames.
type incoming struct {
	stage         stage
	exchange, key string // kept for the next message, which often has the same
	mandatory     bool
	size          int
	// buffer holds the properties and, if it takes several frames, the body. It
	// grows with what has arrived, never with what the header claims.
	buffer    *[]byte
	bodyStart int
}

var assemblyBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (ch *channel) beginPublish(a *frame.Arguments) error {
	a.Uint16() // reserved
	exchange, key, flags := a.ShortBytes(), a.ShortBytes(), a.Bits()
	if err := a.Err(); err != nil {
		return err
	}
	if immediate := flags.At(1); immediate {
		return violation(notImplemented, "immediate=true")
	}
	in := &ch.incoming
	if in.exchange != string(exchange) {
		in.exchange = string(exchange)
	}
	if in.key != string(key) {
		in.key = string(key)
	}
	in.stage, in.mandatory = awaitingHeader, flags.At(0)
	return nil
}

func outOfSequence(expected, got string) error {
	return violation(unexpectedFrame, "expected %s, got %s instead", expected, got)
}

func (ch *channel) receiveContent(kind frame.Type, a *frame.Arguments) error {
	in := &ch.incoming
	if in.stage == awaitingMethod {
		return outOfSequence("method frame", "non method frame")
	}
	ch.connection.method = frame.BasicPublish
	switch {
	case in.stage == awaitingHeader && kind == frame.TypeHeader:
		return ch.receiveHeader(a)
	case in.stage == awaitingHeader:
		return outOfSequence("content header for class 60", "non content header frame")
	case kind != frame.TypeBody:
		return outOfSequence("content body", "non content body frame")
	}
	return ch.receiveBody(a.Rest())
}

func (ch *channel) receiveHeader(a *frame.Arguments) error {
	class, _, size, properties := a.Uint16(), a.Uint16(), a.Uint64(), a.Rest()
	switch limit := ch.connection.server.maxBodySize; {
	case len(properties) < 2:
		return frame.Error("the content header is cut short")
	case class != frame.BasicPublish.Class():
		return outOfSequence("content header for class 60", fmt.Sprint("one for class ", class))
	case size > uint64(limit): // the broker would say so too, but only once it had all arrived
		return violation(preconditionFailed, "message size %d is larger than configured max size %d", size, limit)
	case size == 0:
		return ch.publish(properties, nil)
	}
	in := &ch.incoming
	in.stage, in.size, in.bodyStart = awaitingBody, int(size), len(properties)
	in.buffer = assemblyBuffers.Get().(*[]byte)
	return ch.assemble(properties)
}

func (ch *channel) receiveBody(part []byte) error {
	in := &ch.incoming
	switch received := len(*in.buffer) - in.bodyStart; {
	case received+len(part) > in.size:
		return violation(frameError, "the body is longer than the %d bytes that its header announced", in.size)
	case received == 0 && len(part) == in.size:
		return ch.publish(*in.buffer, part)
	}
	if err := ch.assemble(part); err != nil || len(*in.buffer) < in.bodyStart+in.size {
		return err
	}
	return ch.publish((*in.buffer)[:in.bodyStart], (*in.buffer)[in.bodyStart:])
}

func (ch *channel) assemble(part []byte) error {
	c := ch.connection
	if limit := max(largestAssembly, c.server.maxBodySize+frameMax); c.assembling+len(part) > limit {
		return violation(resourceError, "incomplete messages on this connection are over the limit of %d bytes", limit)
	}
	c.assembling += len(part)
	*ch.incoming.buffer = append(*ch.incoming.buffer, part...)
	return nil
}

func (ch *channel) forgetIncoming() {
	in := &ch.incoming
	if in.stage = awaitingMethod; in.buffer != nil {
		ch.connection.assembling -= len(*in.buffer)
		*in.buffer = (*in.buffer)[:0]
		assemblyBuffers.Put(in.buffer)
		in.buffer = nil
	}
}

func (ch *channel) publish(properties, body []byte) error {
	// A mandatory message may all come back. Any other may be refused, and then
	// takes the broker's memory until the client has heard; that is rare, so it
	// counts for less.
	const answerSize, discount = 32, 16
	c, in, size := ch.connection, &ch.incoming, len(properties)+len(body)
	if !in.mandatory {
		size /= discount
	}
	c.owe(answerSize + size)
	_, err := ch.PublishEncoded(c.ctx, in.exchange, in.key, properties, body, !in.mandatory)
	ch.forgetIncoming()
	if err != nil && c.ctx.Err() != nil {
		return errHungUp
	}
	return err
}
