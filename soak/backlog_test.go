package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

// backlogSize fits only if stored messages leave memory.
const backlogSize = 8 * memoryLimit

// backlog fills a stored queue that has no consumer, and then reads it all back.
func (w *world) backlog(kind warren.QueueType) actor {
	return func(ctx context.Context, r *rand.Rand) {
		q := must(w.broker.DeclareQueue("backlog."+string(kind), &warren.QueueOptions{Durable: true, Type: kind}))
		var sizes []int
		total := 0
		for ctx.Err() == nil && total < backlogSize {
			batch := make([]warren.Message, 1+r.IntN(64))
			for i := range batch {
				batch[i].Body = []byte(bodyOf(strconv.Itoa(len(sizes)+i), r.IntN(1<<(10+r.IntN(6)))))
			}
			n, err := q.PublishBatch(ctx, batch)
			assert.True(w, err == nil || errors.Is(err, warren.ErrMemoryLimit), err)
			for _, m := range batch[:n] {
				sizes, total = append(sizes, len(m.Body)), total+len(m.Body)
			}
		}
		if total >= backlogSize {
			w.note("a " + string(kind) + " backlog past the memory limit")
		}
		w.readBack(q, kind, sizes)
		if kind == warren.Stream {
			w.streamAcks.Add(q.Stats().Acked)
		}
		must(q.Delete(nil))
	}
}

// flood fills a queue that is not stored until the broker refuses more, and then
// reads it all back. Meanwhile every other publisher meets the limit too.
func (w *world) flood(ctx context.Context, r *rand.Rand) {
	q := must(w.broker.DeclareQueue("flood", nil))
	var sizes []int
	for {
		size := r.IntN(16 << 10)
		err := q.Publish(ctx, warren.Message{Body: []byte(bodyOf(strconv.Itoa(len(sizes)), size))})
		if err == nil {
			sizes = append(sizes, size)
			continue
		}
		assert.ErrorIs(w, err, warren.ErrMemoryLimit)
		if held := q.Stats().Bytes; held > memoryLimit/2 {
			assert.LessOrEqual(w, held, int64(memoryLimit+16<<10), "the limit, and the message that crossed it")
			w.note("a publish refused at the memory limit")
			break
		}
		if ctx.Err() != nil {
			break
		}
	}
	w.readBack(q, warren.Classic, sizes)
	must(q.Delete(nil))
	pause(r, time.Second)
}

// readBack expects a message of each size, in order, with the body of its number.
func (w *world) readBack(q *warren.Queue, kind warren.QueueType, sizes []int) {
	if len(sizes) == 0 {
		return
	}
	var options warren.ConsumeOptions
	if kind == warren.Stream {
		options.Start = warren.FromFirst()
	}
	ctx, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	next := 0
	err := q.Handle(ctx, func(_ context.Context, d warren.Delivery) error {
		intact := assert.True(w, d.BodyString() == bodyOf(strconv.Itoa(next), sizes[next]), "message %d of %s", next, q.Name())
		next++
		if !intact || next == len(sizes) {
			stop()
		}
		return nil
	}, &options)
	assert.ErrorIs(w, err, context.Canceled, "%s gave %d of %d messages", q.Name(), next, len(sizes))
}

// bodyOf repeats an id, so that a body which is damaged or another's can be told.
func bodyOf(id string, size int) string {
	return strings.Repeat(id+" ", size/(len(id)+1)+1)[:size]
}
