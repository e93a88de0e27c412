package admin

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/private"
)

const progressInterval = 250 * time.Millisecond

// sifted is the answer to a replay or a discard.
type sifted struct {
	Replayed  *int   `json:"replayed,omitempty"`
	Discarded *int   `json:"discarded,omitempty"`
	Left      int    `json:"left"`
	Reason    string `json:"reason,omitempty"`  // for the last that was left
	Missing   int    `json:"missing,omitempty"` // chosen, and no longer ready
	Failure   string `json:"failure,omitempty"` // that ended it early, if progress was asked for
}

// replay sends a queue's dead letters back. That takes the permissions to get
// them and to publish them through the default exchange.
func (c *call) replay() (any, error) {
	q, err := c.queue()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(c.checkPublish(""), c.checkRead(q.Name())); err != nil {
		return nil, err
	}
	return c.sift(q, false)
}

// discard takes the permission that a purge does.
func (c *call) discard() (any, error) {
	q, err := c.readableQueue()
	if err != nil {
		return nil, err
	}
	return c.sift(q, true)
}

// sift acts on the messages that the body names. A replay that has no "ids" takes all.
func (c *call) sift(q *warren.Queue, discard bool) (any, error) {
	var r struct {
		IDs []messageID `json:"ids"`
	}
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	if len(r.IDs) == 0 && (discard || r.IDs != nil) {
		return nil, errors.New(`"ids" must name at least one message`)
	}
	s := &sifting{queue: q, discard: discard, chosen: map[uint64]messageID{}}
	for _, id := range r.IDs {
		s.chosen[id.sequence] = id
	}
	if c.flag("progress") {
		return stream(func() { c.reportProgress(s) }), nil
	}
	return s.run(c.r.Context())
}

// sifting is one replay or discard.
type sifting struct {
	queue   *warren.Queue
	discard bool
	chosen  map[uint64]messageID // by sequence, or empty for all
	seen    atomic.Int64
}

func (s *sifting) selects(d warren.Delivery) bool {
	s.seen.Add(1)
	id, listed := s.chosen[frontend.Inspection.Sequence(d)]
	return len(s.chosen) == 0 || listed && id == idOf(d)
}

func (s *sifting) run(ctx context.Context) (sifted, error) {
	result, err := frontend.Inspection.Sift(ctx, s.queue, private.Sifting[warren.Delivery]{Select: s.selects, Most: len(s.chosen), Discard: s.discard})
	answer := sifted{Replayed: &result.Removed, Left: result.Left}
	if s.discard {
		answer.Replayed, answer.Discarded = nil, &result.Removed
	}
	if result.Reason != nil {
		answer.Reason = problemOf(result.Reason).Reason
	}
	if err == nil {
		answer.Missing = max(len(s.chosen)-result.Removed-result.Left, 0)
	}
	return answer, err
}

// reportProgress sends server-sent events, of which the last is the answer. The work
// has a goroutine of its own, so that a slow client keeps no message out of its queue.
func (c *call) reportProgress(s *sifting) {
	type progress struct {
		Seen  int64 `json:"seen"`
		Total int   `json:"total"`
	}
	total, finished := s.queue.Stats().Ready, make(chan sifted)
	go func() {
		answer, err := s.run(c.r.Context())
		if err != nil {
			answer.Failure = problemOf(err).Reason
		}
		finished <- answer
	}()
	for {
		_ = c.sendEvent(progress{s.seen.Load(), total}) // if the client has gone, the context ends the work
		select {
		case answer := <-finished:
			_ = c.sendEvent(answer)
			return
		case <-time.After(progressInterval):
		}
	}
}
