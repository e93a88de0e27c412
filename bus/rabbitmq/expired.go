package rabbitmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/bus/internal/transport"
)

// No argument outranks a policy's message-ttl, so every lasting queue dead-letters
// what expires: a group to its parked queue, and all others to delay queue 0, from
// where the relay puts it back. While no bus runs it expires there too, and goes to a
// stream. RabbitMQ applies no policy to a stream that has message-ttl or expires in it.
//
// Reading a stream removes nothing, so the buses append checkpoints to it, which say
// how far they have put its messages back.
const (
	expiredStream    = "bus.expired"
	checkpointHeader = "bus-restored-before" // an offset
	// restoreBatch is the most messages that a crash can have put back twice.
	restoreBatch = 256

	deathHeader  = "x-death"
	eventHeader  = "bus-key"          // the event's topic, where the routing key is not
	reasonHeader = "bus-death-reason" // why an event was parked
)

// routeBack gives a message that its queue has dead-lettered the headers of a delayed
// one, which is due in that queue now.
func routeBack(m transport.Message) {
	if m.Headers[dueHeader] != nil {
		return
	}
	deaths, _ := m.Headers[deathHeader].([]any)
	for _, entry := range deaths {
		death, _ := entry.(amqp.Table)
		queue, _ := death["queue"].(string)
		keys, _ := death["routing-keys"].([]any)
		switch {
		case queue == delayQueue(0):
		case !holdsWaitingEvents(queue):
			m.Headers[keyHeader] = queue
		case len(keys) > 0: // this death parked it
			m.Headers[reasonHeader] = death["reason"]
			if m.Headers[eventHeader] == nil {
				m.Headers[eventHeader] = keys[0]
			}
		}
	}
}

// putBack sends m to the queue in which it has expired, and which may have gone since.
func (t *broker) putBack(ctx context.Context, queue string, m transport.Message) error {
	if group, parked := strings.CutPrefix(queue, parkedPrefix); parked {
		reason, _ := m.Headers[reasonHeader].(string)
		m.Headers[deathHeader] = []any{warren.Table{
			"queue": groupPrefix + group, "reason": cmp.Or(reason, "rejected"), "count": int64(1), "time": m.Time,
			"exchange": "", "routing-keys": []any{groupPrefix + group},
		}}
	}
	err := t.publish(ctx, "", queue, m)
	if !errors.Is(err, warren.ErrUnroutable) {
		return err
	}
	if marked, failure := t.isMarked(ctx, queue); !marked { // its group has been deleted
		return cmp.Or(failure, err)
	}
	if err := t.declareLasting(ctx, queue, delayQueue(0)); err != nil {
		return err
	}
	return t.publish(ctx, "", queue, m)
}

// expiredReader follows the stream of expired messages.
type expiredReader struct {
	streamReader
	// By what it has read, the offsets from restored up to end are still to be put back.
	restored, end int64
}

// advance waits for a message or a checkpoint.
func (r *expiredReader) advance(ctx context.Context) (amqp.Delivery, error) {
	d, offset, err := r.next(ctx)
	if before, isCheckpoint := d.Headers[checkpointHeader].(int64); isCheckpoint {
		r.restored = max(r.restored, before)
	} else if err == nil {
		r.end = offset + 1
	}
	return d, err
}

// awaitExpired returns once the stream seems to end with messages to put back.
func (r *expiredReader) awaitExpired(ctx context.Context) error {
	for {
		patience, cancel := ctx, context.CancelFunc(func() {})
		if r.restored < r.end {
			patience, cancel = context.WithTimeout(ctx, shortestWait)
		}
		_, err := r.advance(patience)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// checkpoint appends one and reads up to it, and so knows of all earlier ones.
func (r *expiredReader) checkpoint(ctx context.Context) error {
	m := transport.Message{ID: rand.Text(), Headers: warren.Table{checkpointHeader: r.restored}}
	err := r.transport.publish(ctx, "", expiredStream, m)
	for d := (amqp.Delivery{}); err == nil && d.MessageId != m.ID; {
		d, err = r.advance(ctx)
	}
	return err
}

// restoreExpired puts back what reaches the stream, until its consumer is lost.
func (r *relay) restoreExpired() error {
	t := r.transport
	if err := t.declareQueue(r.ctx, expiredStream, false, amqp.Table{"x-queue-type": "stream"}); err != nil {
		return err
	}
	stream, err := t.readStream(r.ctx, expiredStream, "first")
	if err != nil {
		return err
	}
	defer stream.close()
	reader := &expiredReader{streamReader: stream}
	for err == nil {
		if err = reader.awaitExpired(r.ctx); err == nil {
			err = r.restoreInTurn(reader)
		}
	}
	if errors.Is(err, amqp.ErrClosed) {
		return nil
	}
	return err
}

func (r *relay) restoreInTurn(reader *expiredReader) error {
	lock, err := r.transport.Lock(r.ctx, expiredStream)
	if err != nil {
		return err
	}
	defer lock.Release()
	for err = reader.checkpoint(r.ctx); err == nil && reader.restored < reader.end; {
		reader.restored, err = r.restoreFrom(reader.restored, reader.end)
		err = errors.Join(err, reader.checkpoint(r.ctx))
	}
	return err
}

// restoreFrom puts a batch back, and returns the offset that it has got to.
func (r *relay) restoreFrom(offset, end int64) (int64, error) {
	batch, err := r.transport.readStream(r.ctx, expiredStream, offset)
	if err != nil {
		return offset, err
	}
	defer batch.close()
	for left := restoreBatch; left > 0 && offset < end; {
		d, at, err := batch.next(r.ctx)
		if err == nil && d.Headers[checkpointHeader] == nil {
			err = r.publish(r.ctx, delayedOf(messageOf(&d)))
			left--
		}
		if err != nil {
			return offset, err
		}
		offset = at + 1
	}
	return offset, nil
}
