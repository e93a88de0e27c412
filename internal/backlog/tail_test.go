package backlog_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/message"
)

// twoEnds uses a backlog as a queue does.
type twoEnds struct {
	head    sync.Mutex
	backlog backlog.Backlog
	tail    atomic.Pointer[backlog.Tail]
}

func appendAtTail(tail *backlog.Tail, c *message.Contents, e backlog.Entry) bool {
	tail.Lock()
	defer tail.Unlock()
	if !tail.Takes(c) {
		return false
	}
	tail.Append(c, e, true)
	return true
}

func (q *twoEnds) append(c *message.Contents, e backlog.Entry) {
	if tail := q.tail.Load(); tail != nil && appendAtTail(tail, c, e) {
		return
	}
	q.head.Lock()
	defer q.head.Unlock()
	if q.backlog.TailIsOpen() {
		q.backlog.CloseTail()
	}
	q.backlog.Append(c, e)
	q.tail.Store(q.backlog.OpenTail(backlog.Room{Messages: 1000, BodyBytes: 1 << 30}))
}

// take releases the next message, and returns it and how many came through the tail.
func (q *twoEnds) take() (e backlog.Entry, collected uint64) {
	q.head.Lock()
	defer q.head.Unlock()
	if q.backlog.Len() > 0 {
		e = q.backlog.Pop()
		q.backlog.Release(e)
	}
	if q.backlog.Len() == 0 && q.backlog.TailIsOpen() {
		collected = q.backlog.Collect().Messages
	}
	return e, collected
}

func TestPublishersAtTheTailKeepTheirOrderBesideAConsumerAtTheHead(t *testing.T) {
	const publishers, each = 3, 10_000
	body := func(n int) string { return fmt.Sprint(n, strings.Repeat(".", n%100)) }
	budget := memory.NewBudget(64 << 20)
	var q twoEnds
	q.backlog.Init(budget, backlog.Order{})
	var running sync.WaitGroup
	defer running.Wait()
	for i := range publishers {
		running.Go(func() {
			for n := range each {
				c, e := message.Contents{Key: fmt.Sprint(i), Body: body(n)}, backlog.Entry{}
				if n%7 == 0 {
					e.Message = c.Pack()
				}
				q.append(&c, e)
				if n%50 == 0 {
					runtime.Gosched() // so that the consumer sometimes catches up
				}
			}
		})
	}

	received := map[string]int{}
	var throughTail uint64
	for sequence := uint64(1); sequence <= publishers*each; {
		e, collected := q.take()
		throughTail += collected
		if e.Message == nil {
			runtime.Gosched()
			continue
		}
		key := e.Message.Key()
		if want := body(received[key]); e.Message.Body() != want || e.Sequence != sequence {
			t.Fatalf("got %q as number %d, want %q as number %d", e.Message.Body(), e.Sequence, want, sequence)
		}
		received[key]++
		sequence++
	}

	assert.Positive(t, throughTail)
	assert.False(t, q.backlog.TailIsOpen())
	assert.Zero(t, budget.Used())
}
