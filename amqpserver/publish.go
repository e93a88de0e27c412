package amqpserver

import (
	"fmt"

	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/private"
	"github.com/warren/warren/internal/rabbit"
)

// largestKeptProperties bounds what a channel holds without counting it.
const largestKeptProperties = 1 << 10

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
	properties    []byte // its room is kept too, if it is small
	assembly
}

func (ch *channel) beginPublish(a *frame.Arguments) error {
	a.Uint16() // reserved
	exchange, key, flags := a.ShortBytes(), a.ShortBytes(), a.Bits()
	if err := a.Err(); err != nil {
		return err
	}
	if immediate := flags.At(1); immediate {
		return violation(rabbit.NotImplemented, "immediate=true")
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
	return violation(rabbit.UnexpectedFrame, "expected %s, got %s instead", expected, got)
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
		return violation(rabbit.PreconditionFailed, "message size %d is larger than configured max size %d", size, limit)
	case size == 0:
		return ch.publish(properties, nil)
	}
	in := &ch.incoming
	in.stage, in.size = awaitingBody, int(size)
	if len(properties) > largestKeptProperties {
		if err := ch.reserve(int64(len(properties))); err != nil {
			return err
		}
	}
	in.properties = append(in.properties[:0], properties...)
	return nil
}

func (ch *channel) receiveBody(part []byte) error {
	in := &ch.incoming
	switch received := len(in.body()); {
	case received+len(part) > in.size:
		return violation(rabbit.FrameError, "the body is longer than the %d bytes that its header announced", in.size)
	case received == 0 && len(part) == in.size:
		return ch.publish(in.properties, part)
	case len(part) == 0:
		return nil
	}
	if err := ch.assemble(part); err != nil || len(in.body()) < in.size {
		return err
	}
	return ch.publish(in.properties, in.body())
}

func (ch *channel) forgetIncoming() {
	in := &ch.incoming
	in.stage = awaitingMethod
	if in.reserved > 0 {
		ch.endAssembly()
		in.properties = nil
	}
}

func (ch *channel) publish(properties, body []byte) error {
	// A mandatory message may all come back. Any other may be refused, and then
	// takes the broker's memory until the client has heard; that is rare, so it
	// counts for less.
	const answerSize, discount = 32, 16
	c, in, size := ch.connection, &ch.incoming, len(properties)+len(body)
	m := &c.encoded
	*m = private.Encoded{
		Exchange: in.exchange, Key: in.key, Properties: properties, Body: body, Optional: !in.mandatory,
		Buffer: in.buffer, Reserved: in.reserved,
	}
	c.published++
	if c.published == 1 && c.frames.Buffered() == 0 && size < frame.SmallestUncopied {
		m.Sending = c.offer
	}
	if !in.mandatory {
		size /= discount
	}
	c.addUnread(answerSize + size)
	_, err := frontend.Broker.Publish(c.ctx, ch.Channel, m)
	*m = private.Encoded{}
	c.endOffer()
	ch.forgetIncoming()
	return c.unlessLost(err)
}

// unlessLost replaces the error of a wait that the loss of the connection has cut short.
func (c *connection) unlessLost(err error) error {
	if err != nil && c.ctx.Err() != nil {
		return errHungUp
	}
	return err
}
