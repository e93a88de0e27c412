package journal

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// mostReads bounds the files that are open, and the buffers that are not yet counted.
const mostReads = 4

// Written returns an id up to which every message has been written, or has gone.
func (j *Journal) Written() ID { return j.written.Load() }

// Read brings back the start of a run: one message, and more until they fill that many
// bytes. The caller holds no lock. It returns the store's error, or a [*RecordError].
func (j *Journal) Read(owner ID, run backlog.Run, bytes int64) (page backlog.Page, err error) {
	err = j.read(store.Lane{Owner: owner, Number: run.StoredIn}, run.First, run.Last, func(id ID, value []byte, tail string) error {
		page.Found++
		if page.Next.Sequence != 0 {
			return nil
		}
		head, contents, err := decodeMessage(id, value, tail)
		if err != nil {
			return err
		}
		e := backlog.Entry{Sequence: id, Deadline: j.deadlineOf(id, head)}
		e.Requeues, e.StoredIn = uint32(head.requeues), run.StoredIn
		if bytes <= 0 && page.Found > 1 {
			page.Next = e
			return nil
		}
		e.Message = j.pack(id, &contents)
		page.Entries, bytes = append(page.Entries, e), bytes-e.Bytes()
		return nil
	})
	return page, err
}

// ReadRequest is Read for a run that may be a single.
func (j *Journal) ReadRequest(owner ID, r backlog.Request, bytes int64) (backlog.Page, error) {
	if !r.IsSingle() {
		return j.Read(owner, r.Run, bytes)
	}
	page, size := backlog.Page{Found: r.Count}, int64(0)
	for _, single := range r.Singles {
		page.Entries, size = append(page.Entries, single.Entry()), size+single.Bytes
	}
	return page, j.Fill(owner, page.Entries, size)
}

// ReadWhole returns those messages of a run that the store still has. It returns errors as Read does.
func (j *Journal) ReadWhole(owner ID, run backlog.Run) ([]backlog.Entry, error) {
	if !run.IsSingle() {
		page, err := j.Read(owner, run, math.MaxInt64)
		return page.Entries, err
	}
	entries := []backlog.Entry{run.Entry()}
	err := j.Fill(owner, entries, run.Bytes)
	if errors.Is(err, errMissing) {
		return nil, nil
	}
	return entries, err
}

// Fill gives entries their messages back, wherever in the owner's lanes those are. The
// messages take that many bytes. It returns errors as Read does.
func (j *Journal) Fill(owner ID, entries []backlog.Entry, bytes int64) error {
	const mostSkipped = 64 << 10 // bytes between two messages, for both to share a read
	wanted := make([]*backlog.Entry, len(entries))
	for i := range entries {
		wanted[i] = &entries[i]
	}
	slices.SortFunc(wanted, func(a, b *backlog.Entry) int {
		return cmp.Or(cmp.Compare(a.StoredIn, b.StoredIn), cmp.Compare(a.Sequence, b.Sequence))
	})
	widestGap := 1 + uint64(mostSkipped*int64(len(entries))/max(bytes, 1))
	for len(wanted) > 0 {
		n := 1
		for n < len(wanted) && wanted[n].StoredIn == wanted[0].StoredIn && wanted[n].Sequence-wanted[n-1].Sequence <= widestGap {
			n++
		}
		if err := j.fillTogether(owner, wanted[:n]); err != nil {
			return err
		}
		wanted = wanted[n:]
	}
	return nil
}

var errMissing = errors.New("it is missing")

// fillTogether needs entries of one lane, in order.
func (j *Journal) fillTogether(owner ID, wanted []*backlog.Entry) error {
	lane := store.Lane{Owner: owner, Number: wanted[0].StoredIn}
	err := j.read(lane, wanted[0].Sequence, wanted[len(wanted)-1].Sequence, func(id ID, value []byte, tail string) error {
		if id != wanted[0].Sequence {
			return nil
		}
		_, contents, err := decodeMessage(id, value, tail)
		if err == nil {
			wanted[0].Message, wanted = j.pack(id, &contents), wanted[1:]
		}
		return err
	})
	if err == nil && len(wanted) > 0 {
		return &RecordError{wanted[0].Sequence, errMissing}
	}
	return err
}

func (j *Journal) read(lane store.Lane, first, last ID, visit func(id ID, value []byte, tail string) error) error {
	j.reads <- struct{}{}
	defer func() { <-j.reads }()
	return j.env.Store.Read(lane, first, last, visit)
}

func (j *Journal) pack(id ID, c *message.Contents) *message.Packed {
	if id <= j.lastLoaded {
		c.Flags |= message.Recovered
	}
	return c.Pack()
}

// deadlineOf sees to it that a system clock which has been set back makes no message
// wait longer than it was meant to in all.
func (j *Journal) deadlineOf(id ID, h messageHead) clock.Instant {
	if id > j.lastLoaded {
		return h.instant
	}
	deadline := j.openedAt.fromUnix(h.deadline)
	if h.timeLeft == 0 {
		return deadline
	}
	return clock.Earlier(deadline, j.openedAt.now.Add(time.Duration(h.timeLeft)))
}
