package main

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	bodySize = 128
	prefetch = 256
	window   = 8192 // the most messages that publishers are ahead
)

// flow is a stream of messages, the same for every contender: it holds the
// publishers to the window, and checks the counts.
type flow struct {
	messages   int
	publishers int
	size       int             // of a body
	copies     int             // deliveries for each message, or
	matches    func(i int) int // for message i

	step     int64 // deliveries for each credit
	credits  chan struct{}
	expected int64
	done     chan struct{}
	_        [64]byte
	received atomic.Int64
	_        [64]byte
}

func newFlow(messages, publishers, copies int) *flow {
	return &flow{messages: messages, publishers: publishers, copies: copies, size: bodySize}
}

func (f *flow) withSize(size int) *flow {
	f.size = size
	return f
}

func (f *flow) deliveries(i int) int64 {
	if f.matches != nil {
		return int64(f.matches(i))
	}
	return int64(f.copies)
}

// receive is what every consumer does: it reads the body, and counts it.
func (f *flow) receive(body []byte) {
	if len(body) != f.size || f.size > 0 && body[0]^body[f.size-1] != 0 {
		panic("a body arrived damaged")
	}
	f.count()
}

func (f *flow) count() {
	n := f.received.Add(1)
	if n%f.step == 0 {
		f.credits <- struct{}{}
	}
	if n == f.expected {
		close(f.done)
	}
}

// run publishes, waits for every delivery, and returns nanoseconds per message.
// A publisher calls its flush, which may be nil, at its end.
func (f *flow) run(newPublisher func() (publish func(i int, body []byte), flush func())) float64 {
	ahead := min(window, max(64<<20/max(f.size, 1), 2))
	batch := max(ahead/32/f.publishers, 1)
	f.step = int64(batch * max(f.copies, 1))
	f.credits, f.done = make(chan struct{}, ahead/batch), make(chan struct{})
	for range ahead / batch {
		f.credits <- struct{}{}
	}
	f.messages -= f.messages % f.publishers
	for i := range f.messages {
		f.expected += f.deliveries(i)
	}

	begin := make(chan struct{})
	var publishers sync.WaitGroup
	for p := range f.publishers {
		publish, flush := newPublisher()
		publishers.Go(func() {
			<-begin
			f.publish(p, publish, flush)
		})
	}
	start := time.Now()
	close(begin)
	select {
	case <-f.done:
	case <-time.After(2 * time.Minute):
		panic(fmt.Sprintf("%d of %d deliveries arrived", f.received.Load(), f.expected))
	}
	publishers.Wait()
	elapsed := time.Since(start)
	if got := f.received.Load(); got != f.expected {
		panic(fmt.Sprintf("%d deliveries arrived, not %d", got, f.expected))
	}
	return float64(elapsed) / float64(f.messages)
}

func (f *flow) publish(first int, publish func(int, []byte), flush func()) {
	body := make([]byte, f.size)
	var credit int64
	for i := first; i < f.messages; i += f.publishers {
		for credit -= f.deliveries(i); credit < 0; credit += f.step {
			<-f.credits
		}
		publish(i, body)
	}
	if flush != nil {
		flush()
	}
}

// runShared is run for publishers that share one function.
func (f *flow) runShared(publish func(i int, body []byte)) float64 {
	return f.run(func() (func(int, []byte), func()) { return publish, nil })
}

// perCall returns the nanoseconds that f takes, over n calls.
func perCall(n int, f func(i int)) float64 {
	start := time.Now()
	for i := range n {
		f(i)
	}
	return float64(time.Since(start)) / float64(n)
}

// p99 publishes for two seconds, in bursts a millisecond apart, and returns the
// 99th percentile of the time from publish to receipt.
func p99(perSecond int, publish func([]byte), receive func() []byte) float64 {
	start, latencies := time.Now(), make([]float64, 2*perSecond)
	var receiver sync.WaitGroup
	receiver.Go(func() {
		for i := range latencies {
			sent := time.Duration(binary.BigEndian.Uint64(receive()))
			latencies[i] = float64(time.Since(start) - sent)
		}
	})
	body := make([]byte, bodySize)
	for i := range latencies {
		time.Sleep((time.Duration(i) * time.Second / time.Duration(perSecond)).Truncate(time.Millisecond) - time.Since(start))
		binary.BigEndian.PutUint64(body, uint64(time.Since(start)))
		publish(body)
	}
	receiver.Wait()
	return quantile(latencies, 0.99)
}
