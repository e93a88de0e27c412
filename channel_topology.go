package warren

import (
	"cmp"
	"errors"
	"strings"

	"github.com/warren/warren/internal/rabbit"
)

// RabbitMQ drops line breaks from the names that a client declares, binds or deletes.
var lineBreaks = strings.NewReplacer("\n", "", "\r", "")

// DeclareExchange is [VirtualHost.DeclareExchange] for the channel's user. The handle
// that it returns, like any other, checks no permissions.
func (ch *Channel) DeclareExchange(name string, kind ExchangeType, options *ExchangeOptions) (*Exchange, error) {
	if err := ch.gone.err(); err != nil {
		return nil, err
	}
	return ch.vhost.declareExchange(lineBreaks.Replace(name), kind, orZero(options), ch.connection)
}

// Exchange is AMQP's passive declare: it returns [ErrNotFound] if there is none.
func (ch *Channel) Exchange(name string) (*Exchange, error) {
	name = lineBreaks.Replace(name)
	if err := cmp.Or(ch.gone.err(), checkNotDefault(name), ch.connection.mayInspect(ch.vhost.exchangeNamed(name))); err != nil {
		return nil, err
	}
	return ch.vhost.Exchange(name)
}

// DeleteExchange is [Exchange.Delete] by name. It returns nil if there is none.
func (ch *Channel) DeleteExchange(name string, options *DeleteOptions) error {
	r := ch.vhost.exchangeNamed(lineBreaks.Replace(name))
	if err := cmp.Or(ch.gone.err(), checkDeletable(r), ch.connection.may(configure, r)); err != nil {
		return err
	}
	x, err := ch.vhost.Exchange(r.name)
	if err == nil {
		err = x.Delete(options)
	}
	return ch.unlessNotFound(err)
}

// unlessNotFound is content with something that has gone, once it has on disk too.
func (ch *Channel) unlessNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		err = nil
		ch.vhost.broker.journal.AwaitDefinitions(&err)
	}
	return err
}

// DeclareQueue is [VirtualHost.DeclareQueue] for the channel's user, and can
// make an exclusive queue. In the channel's other methods, an empty queue name
// then stands for this one.
func (ch *Channel) DeclareQueue(name string, options *QueueOptions) (*Queue, error) {
	if ch.gone.err() != nil || strings.HasPrefix(name, DirectReplyTo) {
		return ch.Queue(name)
	}
	q, err := ch.vhost.declareQueue(lineBreaks.Replace(name), orZero(options), ch.connection)
	if err == nil {
		ch.remember(q)
	}
	return q, err
}

func (ch *Channel) remember(q *Queue) {
	name := q.name
	ch.lastQueue.Store(&name)
}

// Queue is AMQP's passive declare. It returns [ErrNotFound] if there is none,
// and [ErrAccessRefused] if it is exclusive to another connection.
func (ch *Channel) Queue(name string) (*Queue, error) {
	name = lineBreaks.Replace(name)
	if err := ch.connection.mayInspect(ch.vhost.queueNamed(name)); err != nil {
		return nil, cmp.Or(ch.gone.err(), err)
	}
	q := ch.vhost.queues.Get(name) // the address of a direct reply-to counts
	if name == DirectReplyTo {
		q = ch.vhost.replyPseudoQueue()
	}
	if q == nil {
		return nil, cmp.Or(ch.gone.err(), ch.vhost.missing(ch.vhost.queueNamed(name)))
	}
	if err := cmp.Or(ch.gone.err(), ch.connection.checkOwner(q)); err != nil {
		return nil, err
	}
	q.touch(ch.connection)
	ch.remember(q)
	return q, nil
}

// queueNamed reads an empty name as the queue that was declared last.
func (ch *Channel) queueNamed(name string) (resource, error) {
	name = cmp.Or(name, orZero(ch.lastQueue.Load()))
	if name == "" && ch.gone.err() == nil {
		return resource{}, refusal(rabbit.NotFound, ErrNotFound, "no previously declared queue")
	}
	return ch.vhost.queueNamed(name), ch.gone.err()
}

// open finds a queue that the channel may use in that way.
func (ch *Channel) open(r resource, kind access) (*Queue, error) {
	q, err := ch.vhost.Queue(r.name)
	if err := cmp.Or(ch.connection.may(kind, r), err); err != nil {
		return nil, err
	}
	return q, ch.connection.checkOwner(q)
}

func (ch *Channel) readable(name string) (*Queue, error) {
	r, err := ch.queueNamed(name)
	if err != nil {
		return nil, err
	}
	return ch.open(r, read)
}

// Purge is [Queue.Purge] by name.
func (ch *Channel) Purge(queue string) (int, error) {
	q, err := ch.readable(queue)
	if err != nil {
		return 0, err
	}
	return q.Purge()
}

// DeleteQueue is [Queue.Delete] by name. It returns nil if there is none.
func (ch *Channel) DeleteQueue(name string, options *DeleteOptions) (int, error) {
	r, err := ch.queueNamed(lineBreaks.Replace(name))
	if err != nil {
		return 0, err
	}
	q, err := ch.open(r, configure)
	count := 0
	if err == nil && q.stream != nil { // RabbitMQ heeds no condition, and counts nothing
		_, err = q.Delete(nil)
	} else if err == nil {
		count, err = q.Delete(options)
	}
	return count, ch.unlessNotFound(err)
}

// BindingSpec describes a binding by names.
type BindingSpec struct {
	Source      string // an exchange
	Destination string // a queue or, with ToExchange, an exchange
	ToExchange  bool
	Key         string
	Args        Table
}

// Bind is [Queue.Bind] or [Exchange.Bind] by names.
func (ch *Channel) Bind(spec BindingSpec) error {
	source, to, err := ch.bindingEnds(&spec)
	if err = cmp.Or(err, ch.vhost.checkNotReplyAddress(to)); err != nil {
		return err
	}
	x, d, err := ch.vhost.resolve(source, to)
	if err != nil {
		return err
	}
	if locked := ch.mayChange(d); locked != nil {
		_, err = x.checkBinding(d, spec.Key, spec.Args) // RabbitMQ names this fault first
		return cmp.Or(err, locked)
	}
	_, err = ch.vhost.bind(x, d, spec.Key, spec.Args)
	return err
}

// Unbind is [Binding.Unbind] by names. It returns nil if there is no such binding.
func (ch *Channel) Unbind(spec BindingSpec) error {
	source, to, err := ch.bindingEnds(&spec)
	if err != nil {
		return err
	}
	x, d, err := ch.vhost.resolve(source, to)
	if err != nil {
		return ch.unlessNotFound(err)
	}
	id, err := newBindingID(d, spec.Key, spec.Args)
	if err != nil {
		return err
	}
	ch.vhost.mu.Lock()
	b := x.outgoing[id]
	ch.vhost.mu.Unlock()
	if b == nil {
		return ch.unlessNotFound(ErrNotFound)
	}
	if err := ch.mayChange(d); err != nil {
		return err
	}
	return ch.unlessNotFound(b.Unbind())
}

// mayChange keeps other connections from the bindings of an exclusive queue.
func (ch *Channel) mayChange(d destination) error {
	if d.queue == nil {
		return nil
	}
	return ch.connection.checkOwner(d.queue)
}

// bindingEnds checks the permissions for a binding. With no queue and no key,
// the queue that was declared last stands for both.
func (ch *Channel) bindingEnds(spec *BindingSpec) (source, to resource, err error) {
	source = ch.vhost.exchangeNamed(lineBreaks.Replace(spec.Source))
	name := lineBreaks.Replace(spec.Destination)
	if spec.ToExchange {
		to, err = ch.vhost.exchangeNamed(name), ch.gone.err()
	} else {
		to, err = ch.queueNamed(name)
		if name == "" {
			spec.Key = cmp.Or(spec.Key, to.name)
		}
	}
	c := ch.connection
	return source, to, cmp.Or(err, c.may(write, to), checkNotDefault(to.name), checkNotDefault(source.name), c.may(read, source), c.mayBindTopic(source.name, spec.Key))
}

func (v *VirtualHost) resolve(source, to resource) (x *Exchange, d destination, err error) {
	if x, err = v.Exchange(source.name); err != nil {
		return nil, d, err
	}
	if to.kind == source.kind {
		d.exchange, err = v.Exchange(to.name)
	} else {
		d.queue, err = v.Queue(to.name)
	}
	return x, d, err
}
