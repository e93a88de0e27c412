package bus

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// inbox is a bus's own queue, for replies and for notices from other buses. It is
// there from when it is first needed.
type inbox struct {
	mu      sync.Mutex
	ready   chan struct{} // closed while the queue is there
	lost    chan struct{} // closed when that queue is lost, with any replies
	done    chan struct{}
	err     error                  // why it is done
	waiting map[string]chan answer // calls, by correlation ID
}

// answer is a reply, with its Type.
type answer struct {
	delivery transport.Delivery
	kind     string
}

func (b *Bus) inboxQueue() transport.Queue {
	return transport.Queue{Name: b.inboxName, Kind: transport.Inbox}
}

func (in *inbox) startLocked(b *Bus) {
	if in.ready == nil {
		in.ready, in.lost, in.done = make(chan struct{}), make(chan struct{}), make(chan struct{})
		in.waiting = map[string]chan answer{}
		go in.listen(b)
	}
}

// await returns once the queue is there.
func (in *inbox) await(ctx context.Context, b *Bus) error {
	in.mu.Lock()
	in.startLocked(b)
	ready := in.ready
	in.mu.Unlock()
	select {
	case <-ready:
		return nil
	case <-in.done:
		return in.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (in *inbox) expect(b *Bus, id string) (_ <-chan answer, ready, lost <-chan struct{}) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.startLocked(b)
	in.waiting[id] = make(chan answer, 1)
	return in.waiting[id], in.ready, in.lost
}

func (in *inbox) forget(id string) (replies chan<- answer) {
	in.mu.Lock()
	defer in.mu.Unlock()
	replies = in.waiting[id]
	delete(in.waiting, id)
	return replies
}

// listen runs until the bus has shut down, or its broker has closed.
func (in *inbox) listen(b *Bus) {
	in.err = ErrClosed
	defer close(in.done)
	for pause := time.Duration(0); b.alive.Err() == nil && sleep(pause, b.alive.Done()); {
		switch err := in.consume(b); {
		case err == nil || b.alive.Err() != nil || errors.Is(err, warren.ErrRestarted):
			pause = 10 * time.Millisecond
		case errors.Is(err, warren.ErrClosed):
			in.err = err
			return
		default:
			b.options.Logger.Warn("bus: cannot consume replies and notices; trying again", "error", err)
			pause = time.Second
		}
	}
}

func (in *inbox) consume(b *Bus) error {
	if err := b.transport.Declare(b.alive, b.inboxQueue()); err != nil {
		return err
	}
	consumer, err := b.transport.Consume(b.alive, b.inboxQueue())
	if err != nil {
		return err
	}
	defer consumer.Finish(nil)
	if err := consumer.Start(b.alive, 256); err != nil {
		return err
	}
	defer context.AfterFunc(b.alive, consumer.Cancel)()
	close(in.ready)
	for d, ok := consumer.Next(); ok; d, ok = consumer.Next() {
		_ = d.Ack() // if it fails, d comes again, which does no harm
		in.receive(b, d)
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	close(in.lost)
	in.ready, in.lost = make(chan struct{}), make(chan struct{})
	return nil
}

func (in *inbox) receive(b *Bus, d transport.Delivery) {
	if e := transport.EnvelopeOf(d); e.Type == asideNotice {
		m := d.Message()
		if g := b.group(m.ID); g != nil {
			g.noteAside(string(m.Body))
		}
	} else if replies := in.forget(e.CorrelationID); replies != nil {
		replies <- answer{d, e.Type}
	}
}

func (in *inbox) stop(ctx context.Context, b *Bus) {
	in.mu.Lock()
	done := in.done
	in.mu.Unlock()
	if done != nil && awaitClosed(done, ctx.Done()) {
		_ = b.transport.Delete(ctx, b.inboxQueue()) // failing that, the transport lets it expire
	}
}
