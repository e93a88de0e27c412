package amqpserver

import (
	"cmp"
	"sync/atomic"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/rabbit"
)

// channel is the wire's side of a [warren.Channel].
type channel struct {
	*warren.Channel
	connection *connection
	number     uint16
	closing    atomic.Bool // the server has sent channel.close

	// The reader's own.
	prefetch int // for the consumers that start from now on
	incoming incoming

	// Guarded by connection.mu.
	confirmed  uint64
	cancelling []string // tags for which a cancel-ok is due
}

func (c *connection) openChannel(number uint16, a *frame.Arguments) error {
	if len(c.channels) >= c.channelMax {
		c.method = 0
		return violation(rabbit.NotAllowed, "number of channels opened (%d) has reached the negotiated channel_max (%d)", len(c.channels), c.channelMax)
	}
	if c.method != frame.ChannelOpen {
		return violation(rabbit.ChannelError, "expected 'channel.open'")
	}
	a.Short() // reserved
	if err := cmp.Or(a.Err(), c.intercept()); err != nil {
		return err
	}
	opened, err := c.session.Channel(&warren.ChannelOptions{Number: int(number)})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.channels[number] = &channel{Channel: opened, connection: c, number: number, prefetch: warren.Unlimited}
	c.replyLocked(func(out *frame.Buffer) { out.Method(number, frame.ChannelOpenOK).Long("").End() })
	return nil
}

func (c *connection) intercept() error {
	if intercept := c.server.options.Intercept; intercept != nil {
		return intercept(c.method.String())
	}
	return nil
}

// replyLocked adds to the buffer, and to what the client has yet to read.
func (c *connection) replyLocked(add func(out *frame.Buffer)) {
	if !c.closing.Load() {
		before := c.out.Len()
		add(&c.out)
		c.addUnread(c.out.Len() - before)
		c.wanted.Store(true)
	}
}

// sendEarlierNoticesLocked sends what earlier methods caused ahead of a reply, so that a
// client can use any reply to know that it has heard it all.
func (ch *channel) sendEarlierNoticesLocked() {
	ch.connection.replyLocked(func(*frame.Buffer) { ch.connection.takeNoticesLocked(ch, largestUnread) })
}

// closeLocked tells the client of a channel error, and gives back what it holds.
func (ch *channel) closeLocked(refusal *warren.Error, failed frame.Method) {
	if !ch.closing.Swap(true) {
		ch.Close()
		ch.connection.replyLocked(func(out *frame.Buffer) { appendClose(out, ch.number, refusal, failed) })
	}
}

func (ch *channel) handle(kind frame.Type, a *frame.Arguments) error {
	c := ch.connection
	switch {
	case ch.closing.Load():
		ch.handleWhileClosing()
		return nil
	case kind != frame.TypeMethod || ch.incoming.stage != awaitingMethod:
		return ch.receiveContent(kind, a)
	}
	if err := c.intercept(); err != nil {
		return err
	}
	switch c.method {
	case frame.BasicPublish:
		return ch.beginPublish(a)
	case frame.BasicAck, frame.BasicNack, frame.BasicReject:
		return ch.settle(a)
	}
	parse := requests[c.method]
	switch {
	case parse != nil:
		own := *a // so that a stays on the stack for the methods above
		r := parse(ch, &own)
		if err := own.Err(); err != nil {
			return err
		}
		return ch.carryOut(r)
	case c.method.Known():
		return violation(rabbit.CommandInvalid, "unimplemented method")
	}
	return violation(rabbit.FrameError, "unknown method %s", c.method)
}

// handleWhileClosing passes over all that the client sent before it heard.
func (ch *channel) handleWhileClosing() {
	c := ch.connection
	ch.forgetIncoming()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch c.method {
	case frame.ChannelCloseOK:
		delete(c.channels, ch.number)
	case frame.ChannelClose:
		c.replyLocked(func(out *frame.Buffer) { out.Method(ch.number, frame.ChannelCloseOK).End() })
	}
}

// request is a method that has been parsed. Nothing is done about it until its
// whole frame has proved well formed.
type request struct {
	// do runs with no lock held, so it may wait. It may be nil.
	do func() error
	// doLocked runs next, if it is not nil. No notice can come between it and the reply.
	doLocked func() error
	reply    frame.Method // or 0
	noWait   bool
	fields   func(out *frame.Buffer) // of the reply, if it has any
}

func (ch *channel) carryOut(r request) error {
	if r.do != nil {
		if err := r.do(); err != nil {
			return err
		}
	}
	c := ch.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.sendEarlierNoticesLocked()
	if ch.closing.Load() && r.reply != frame.ChannelCloseOK {
		return nil
	}
	if r.doLocked != nil {
		if err := r.doLocked(); err != nil {
			return err
		}
	}
	if r.reply != 0 && !r.noWait {
		c.replyLocked(func(out *frame.Buffer) {
			out.Method(ch.number, r.reply)
			if r.fields != nil {
				r.fields(out)
			}
			out.End()
		})
	}
	return nil
}

var requests = map[frame.Method]func(*channel, *frame.Arguments) request{
	frame.ChannelOpen:       (*channel).reopen,
	frame.ChannelFlow:       (*channel).flow,
	frame.ChannelClose:      (*channel).close,
	frame.AccessRequest:     (*channel).requestAccess,
	frame.ExchangeDeclare:   (*channel).declareExchange,
	frame.ExchangeDelete:    (*channel).deleteExchange,
	frame.ExchangeBind:      binding((*warren.Channel).Bind, frame.ExchangeBindOK),
	frame.ExchangeUnbind:    binding((*warren.Channel).Unbind, frame.ExchangeUnbindOK),
	frame.QueueDeclare:      (*channel).declareQueue,
	frame.QueueBind:         binding((*warren.Channel).Bind, frame.QueueBindOK),
	frame.QueueUnbind:       binding((*warren.Channel).Unbind, frame.QueueUnbindOK),
	frame.QueuePurge:        (*channel).purge,
	frame.QueueDelete:       (*channel).deleteQueue,
	frame.BasicQos:          (*channel).qos,
	frame.BasicConsume:      (*channel).consume,
	frame.BasicCancel:       (*channel).cancel,
	frame.BasicGet:          (*channel).get,
	frame.BasicRecover:      recovery(frame.BasicRecoverOK),
	frame.BasicRecoverAsync: recovery(0),
	frame.ConfirmSelect:     (*channel).selectConfirms,
	frame.TxSelect:          (*channel).selectTransactions,
	frame.TxCommit:          (*channel).commit,
	frame.TxRollback:        (*channel).rollBack,
}

func refused(code int, format string, args ...any) request {
	return request{do: func() error { return violation(code, format, args...) }}
}

func (ch *channel) reopen(a *frame.Arguments) request {
	a.Short()
	return refused(rabbit.ChannelError, "second 'channel.open' seen")
}

func (ch *channel) flow(a *frame.Arguments) request {
	if active := a.Bits().At(0); !active {
		return refused(rabbit.NotImplemented, "active=false")
	}
	return request{reply: frame.ChannelFlowOK, fields: func(out *frame.Buffer) { out.Bits(true) }}
}

func (ch *channel) close(a *frame.Arguments) request {
	_, _, _ = a.Uint16(), a.Short(), a.Uint32() // the client's reason
	return request{reply: frame.ChannelCloseOK, doLocked: func() error {
		if !ch.closing.Load() { // or else the two closes have crossed, and a close-ok is still to come
			delete(ch.connection.channels, ch.number)
		}
		return ch.Close()
	}}
}

// requestAccess is left from AMQP 0-8. RabbitMQ grants whatever it asks.
func (ch *channel) requestAccess(a *frame.Arguments) request {
	_, _ = a.Short(), a.Bits()
	return request{reply: frame.AccessRequestOK, fields: func(out *frame.Buffer) { out.Uint16(1) }}
}

func (ch *channel) selectConfirms(a *frame.Arguments) request {
	return request{do: ch.Confirm, reply: frame.ConfirmSelectOK, noWait: a.Bits().At(0)}
}

func (ch *channel) selectTransactions(*frame.Arguments) request {
	return request{do: ch.Transact, reply: frame.TxSelectOK}
}

func (ch *channel) commit(*frame.Arguments) request {
	return request{reply: frame.TxCommitOK, do: func() error {
		ch.connection.uncork() // the commit may wait
		return ch.Commit(ch.connection.ctx)
	}}
}

func (ch *channel) rollBack(*frame.Arguments) request {
	return request{do: ch.Rollback, reply: frame.TxRollbackOK}
}
