package admin

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// What a client can make the handler hold, and for how long. docs/limits.md
// states these figures.
const (
	// A client may stall for stallTimeout, and beyond that much time must send a
	// body, or take an answer, at slowestRate.
	stallTimeout = 30 * time.Second
	slowestRate  = 256 << 10 // bytes a second

	smallSize = 64 << 10 // a body or answer up to this size counts only as a request

	mostRequests    = 256
	mostTails       = 64
	mostLargeBodies = 4
	mostRendering   = 4        // answers to a GET that are being put together
	mostAnswerBytes = 64 << 20 // in large answers that clients have yet to take
)

// limits are shared by all of a handler's requests.
type limits struct {
	requests, tails, largeBodies, rendering semaphore
	answerBytes                             atomic.Int64
}

func newLimits() *limits {
	return &limits{
		requests: make(semaphore, mostRequests), tails: make(semaphore, mostTails),
		largeBodies: make(semaphore, mostLargeBodies), rendering: make(semaphore, mostRendering),
	}
}

func busy(with string) *problem {
	return &problem{http.StatusServiceUnavailable, "unavailable", "too many " + with + " at once; try again"}
}

// reserveAnswer reports false if there is no room. An answer of any size has room alone.
func (l *limits) reserveAnswer(size int) bool {
	for {
		used := l.answerBytes.Load()
		if used > 0 && used+int64(size) > mostAnswerBytes {
			return false
		}
		if l.answerBytes.CompareAndSwap(used, used+int64(size)) {
			return true
		}
	}
}

func (l *limits) releaseAnswer(size int) { l.answerBytes.Add(-int64(size)) }

type semaphore chan struct{}

func (s semaphore) tryAcquire() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

// acquire waits for at most stallTimeout.
func (s semaphore) acquire(ctx context.Context) bool {
	if s.tryAcquire() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	select {
	case s <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s semaphore) release() { <-s }

// transfer keeps the deadline of a body or an answer.
type transfer struct {
	setDeadline func(time.Time) error // or nil, if the server has a timeout of its own
	start       time.Time
	bytes       int
}

func (t *transfer) renewDeadline() {
	if t.setDeadline == nil {
		return
	}
	if t.start.IsZero() {
		t.start = time.Now()
	}
	earned := time.Duration(t.bytes) * time.Second / slowestRate
	_ = t.setDeadline(t.start.Add(min(earned, time.Since(t.start)) + stallTimeout)) // not every server can
}

// limitedBody is a request's body, which has to arrive in time and, if it turns
// out to be large, to wait its turn.
type limitedBody struct {
	io.ReadCloser
	transfer
	ctx     context.Context
	slots   semaphore
	hasSlot bool
	ended   bool // a deadline from now on would cancel the request's context
}

func (b *limitedBody) Read(p []byte) (int, error) {
	if b.ended {
		return b.ReadCloser.Read(p)
	}
	if b.bytes > smallSize && !b.hasSlot {
		if b.setDeadline != nil {
			_ = b.setDeadline(time.Time{}) // the wait is not the client's fault
		}
		b.hasSlot = b.slots.acquire(b.ctx)
		b.start = time.Now()
		if !b.hasSlot {
			b.renewDeadline()
			return 0, busy("large request bodies")
		}
	}
	b.renewDeadline()
	n, err := b.ReadCloser.Read(p)
	b.bytes, b.ended = b.bytes+n, err != nil
	return n, err
}

// limitedWriter writes an answer, which the client has to take in time.
type limitedWriter struct {
	w http.ResponseWriter
	transfer
	err error // of the first write that failed
}

// write does nothing after a failure, which means that the client has gone.
func (w *limitedWriter) write(p []byte) {
	for len(p) > 0 && w.err == nil {
		w.renewDeadline()
		var n int
		n, w.err = w.w.Write(p[:min(len(p), smallSize)])
		p, w.bytes = p[n:], w.bytes+n
	}
}

func (w *limitedWriter) writeHeader(status int, contentType string) {
	if contentType != "" {
		w.w.Header().Set("Content-Type", contentType)
	}
	w.renewDeadline()
	w.w.WriteHeader(status)
}

// limitTransfers sets up the call's body and answer.
func (c *call) limitTransfers() {
	control := http.NewResponseController(c.w)
	c.body = limitedBody{ReadCloser: c.r.Body, ctx: c.r.Context(), slots: c.limits.largeBodies, ended: c.r.ContentLength == 0}
	c.out = limitedWriter{w: c.w}
	server, _ := c.r.Context().Value(http.ServerContextKey).(*http.Server)
	if server == nil || server.WriteTimeout <= 0 {
		c.out.setDeadline = control.SetWriteDeadline
	}
	if (server == nil || server.ReadTimeout <= 0) && !c.body.ended {
		c.body.setDeadline = control.SetReadDeadline
		c.body.renewDeadline() // the server itself reads a body that the handler leaves
	}
}
