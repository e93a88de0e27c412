package backlog_test

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/memory"
	"github.com/warren/warren/internal/message"
)

// For a long run: go test -run TestRandomOperations -rapid.checks 20000 -rapid.seed 0
func TestRandomOperationsAgreeWithTheModel(t *testing.T) {
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": "80", "rapid.steps": "100", "rapid.nofailfile": "true"}
	flag.Visit(func(f *flag.Flag) { delete(defaults, f.Name) })
	for name, value := range defaults {
		require.NoError(t, flag.Set(name, value))
	}
	rapid.Check(t, func(t *rapid.T) {
		r := newRun(t)
		operations := map[string]func(){
			"append": r.appendSome, "pop": r.popSome, "release": r.releaseSome, "requeue": r.requeue, "requeue at back": r.requeueAtBack,
			"detach": r.detach, "expire": r.expire, "reset turns": r.resetTurns, "drain": r.drain,
			"open tail": r.openTail, "collect": r.collect, "close tail": r.closeTail, "cursor": r.moveCursor,
		}
		names := append(slices.Sorted(maps.Keys(operations)), "append", "append", "append", "pop", "open tail", "cursor")
		t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) {
			r.T = t
			operations[pick(r, "operation", names...)]()
			r.compare()
		}})
		r.T = t
		r.drain()
	})
}

// item is what the model knows of a message.
type item struct {
	body     string
	priority uint8
	sequence uint64
	deadline clock.Instant
	requeues uint32
}

func itemOf(e backlog.Entry) item {
	return item{e.Message.Body(), e.Message.Priority(), e.Sequence, e.Deadline, e.Requeues}
}

func (i item) String() string {
	return fmt.Sprintf("{%.8s of %d bytes, priority %d, #%d, deadline %d, requeues %d}", i.body, len(i.body), i.priority, i.sequence, i.deadline, i.requeues)
}

// placed is a ready message. A higher class leaves first, and within it a lower rank.
type placed struct {
	item
	class int
	rank  uint64
}

// The classes of TwoPriorities.
const (
	normal = iota
	high
	requeued
)

// model is a backlog as one sorted slice.
type model struct {
	order    backlog.Order
	ready    []placed
	turn     int
	sequence uint64
	requeues uint64
}

func (m *model) classOf(priority uint8) int {
	if m.order.TwoPriorities && priority >= 5 {
		return high
	}
	return int(min(priority, m.order.MaxPriority))
}

func byPlace(a, b placed) int {
	return cmp.Or(cmp.Compare(b.class, a.class), cmp.Compare(a.rank, b.rank))
}

func (m *model) insert(p placed) {
	i, _ := slices.BinarySearchFunc(m.ready, p, byPlace)
	m.ready = slices.Insert(m.ready, i, p)
}

func (m *model) remove(i int) placed {
	p := m.ready[i]
	if i == 0 {
		m.ready = m.ready[1:]
	} else {
		m.ready = slices.Delete(m.ready, i, i+1)
	}
	return p
}

func (m *model) pop() item {
	next, front := 0, m.ready[0]
	if m.order.TwoPriorities && front.class != requeued {
		oldest := slices.IndexFunc(m.ready, func(p placed) bool { return p.class == normal })
		if m.turn%3 == 2 && oldest >= 0 && m.ready[oldest].sequence < front.sequence {
			next = oldest
		}
		m.turn++
	}
	return m.remove(next).item
}

// first returns what pop would, and changes nothing.
func (m model) first(n int) (items []item) {
	for m.ready = slices.Clone(m.ready); len(m.ready) > 0 && len(items) < n; {
		items = append(items, m.pop())
	}
	return items
}

// run does each operation to a backlog and to the model.
type run struct {
	*rapid.T
	model
	backlog backlog.Backlog
	budget  *memory.Budget
	popped  []popped

	tail        *backlog.Tail // the last one, which may be closed
	room        backlog.Room
	uncollected []placed
	firstCopies uint64

	cursor *cursor // or nil
}

type popped struct {
	item
	entry backlog.Entry
}

type cursor struct {
	*backlog.Cursor
	model        // as it was when the cursor was made
	last  placed // that was taken
	out   backlog.Entry
}

func newRun(t *rapid.T) *run {
	r := &run{T: t}
	r.order = pick(r, "order", backlog.Order{}, backlog.Order{}, backlog.Order{TwoPriorities: true}, backlog.Order{TwoPriorities: true},
		backlog.Order{MaxPriority: 5}, backlog.Order{MaxPriority: 255})
	r.budget = memory.NewBudget(pick[int64](r, "limit", 1, 32<<10, 1<<30))
	r.backlog.Init(r.budget, r.order)
	return r
}

// pick scatters its draws, since rapid favours small numbers.
func pick[T any](r *run, label string, choices ...T) T {
	draw := rapid.Uint32().Draw(r.T, label)
	choice := choices[uint64(draw*2654435761)*uint64(len(choices))>>32]
	r.Logf("%s = %v", label, choice)
	return choice
}

func (r *run) expect(want item, got backlog.Entry) {
	if want != itemOf(got) {
		r.Fatalf("got %v, want %v", itemOf(got), want)
	}
}

func (r *run) appendSome() {
	size, shared := pick(r, "size", 0, 5, 40, 490, 2000), pick(r, "shared", false, false, true)
	priority, deadline := pick[uint8](r, "priority", 0, 0, 0, 4, 5, 64, 255), pick[clock.Instant](r, "deadline", 0, 1, 2, 3)
	gap := pick[uint64](r, "gap in the sequence", 0, 0, 7)
	for range pick(r, "messages", 1, 1, 3, 12, 12, 150) {
		r.sequence += 1 + gap
		c, e := message.Contents{Priority: priority}, backlog.Entry{Deadline: deadline}
		if size > 0 {
			c.Body = strconv.FormatUint(r.sequence, 10) + strings.Repeat(".", size)
		}
		if shared {
			e.Message = c.Pack()
		}
		if gap > 0 {
			e.Sequence = r.sequence
		}
		r.append(&c, e, placed{item{c.Body, priority, r.sequence, deadline, 0}, r.classOf(priority), r.sequence})
	}
}

// append goes to the tail if that takes the message. One goroutine needs no lock.
func (r *run) append(c *message.Contents, e backlog.Entry, p placed) {
	size := int64(len(c.Body))
	fits := r.room.Messages > 0 && r.room.BodyBytes >= size && p.class == 0
	if takes := r.tail != nil && r.tail.Takes(c); takes != fits {
		r.Fatalf("the tail with %+v answers %t to %v", r.room, takes, p.item)
	}
	if !fits {
		r.closeTail()
		r.backlog.Append(c, e)
		r.insert(p)
		return
	}
	r.tail.Append(c, e, p.sequence%2 == 1)
	r.room = backlog.Room{Messages: r.room.Messages - 1, BodyBytes: r.room.BodyBytes - size}
	r.uncollected, r.firstCopies = append(r.uncollected, p), r.firstCopies+p.sequence%2
}

func (r *run) openTail() {
	if r.backlog.TailIsOpen() {
		return
	}
	room := backlog.Room{Messages: pick[int64](r, "room", 5, 1e9, 1e9), BodyBytes: pick[int64](r, "bytes of room", 3000, 1e9, 1e9)}
	tail := r.backlog.OpenTail(room)
	hasLowest := slices.ContainsFunc(r.ready, func(p placed) bool { return p.class == 0 })
	if tail != nil {
		require.True(r, hasLowest && r.order.MaxPriority == 0, "a message at the tail could be the next to leave")
		r.tail, r.room = tail, room
	}
}

func (r *run) collect() {
	if r.backlog.TailIsOpen() {
		r.arrive(r.backlog.Collect())
		require.Equal(r, len(r.ready) > 0, r.backlog.TailIsOpen())
	}
}

func (r *run) closeTail() {
	if r.backlog.TailIsOpen() {
		r.arrive(r.backlog.CloseTail())
		require.False(r, r.backlog.TailIsOpen())
	}
}

func (r *run) arrive(got backlog.Arrivals) {
	require.Equal(r, backlog.Arrivals{Messages: uint64(len(r.uncollected)), FirstCopies: r.firstCopies}, got)
	r.ready = append(r.ready, r.uncollected...)
	r.uncollected, r.firstCopies = nil, 0
	if !r.backlog.TailIsOpen() {
		r.room = backlog.Room{}
	}
}

func (r *run) hold(want item, e backlog.Entry) {
	r.expect(want, e)
	r.popped = append(r.popped, popped{want, e})
}

func (r *run) popSome() { r.popUpTo(pick(r, "messages", 1, 1, 4, 20, 200)) }

func (r *run) popUpTo(n int) {
	for ; n > 0 && len(r.ready) > 0; n-- {
		want := r.pop()
		if got := r.backlog.FrontDeadline(); got != want.deadline {
			r.Fatalf("the deadline of %v is given as %d", want, got)
		}
		r.hold(want, r.backlog.Pop())
	}
}

// withPopped passes on up to n popped messages that lie together, and forgets them.
func (r *run) withPopped(n int, do func(popped)) {
	start := rapid.IntRange(0, max(len(r.popped)-n, 0)).Draw(r.T, "start")
	end := min(start+n, len(r.popped))
	chosen := slices.Clone(r.popped[start:end])
	r.popped = slices.Delete(r.popped, start, end)
	for _, p := range chosen {
		r.expect(p.item, p.entry)
		do(p)
	}
}

func (r *run) release(p popped) { r.backlog.Release(p.entry) }

func (r *run) releaseSome() { r.withPopped(pick(r, "messages", 1, 4, 200), r.release) }

func (r *run) detach() {
	r.withPopped(2, func(p popped) {
		e := r.backlog.Detach(p.entry)
		require.Zero(r, e.Message.Block())
		r.hold(p.item, e)
	})
}

func (r *run) requeue() {
	r.withPopped(pick(r, "messages", 1, 3, 40), func(p popped) {
		p.requeues++
		p.entry.Requeues++
		r.backlog.Requeue(p.entry)
		if r.order.TwoPriorities {
			r.requeues++
			r.insert(placed{p.item, requeued, r.requeues})
		} else {
			r.insert(placed{p.item, r.classOf(p.priority), p.sequence})
		}
	})
}

func (r *run) requeueAtBack() {
	if r.order.MaxPriority > 0 {
		return // no such queue counts deliveries
	}
	r.closeTail()
	r.withPopped(2, func(p popped) {
		r.sequence++
		p.sequence, p.requeues = r.sequence, p.requeues+1
		p.entry.Sequence, p.entry.Requeues = 0, p.requeues
		r.backlog.RequeueAtBack(p.entry)
		r.insert(placed{p.item, 0, p.sequence})
	})
}

func (r *run) expire() {
	now := pick[clock.Instant](r, "now", 1, 2)
	var expired []item
	var next clock.Instant
	if r.order.MaxPriority > 0 {
		var live []placed
		for _, p := range r.ready {
			atFront := len(live) == 0 || live[len(live)-1].class != p.class
			if atFront && p.deadline.Passed(now) {
				expired = append(expired, p.item)
				continue
			}
			if atFront {
				next = clock.Earlier(next, p.deadline)
			}
			live = append(live, p)
		}
		r.ready = live
	}
	require.Equal(r, next, r.backlog.PopExpired(now, func(e backlog.Entry) {
		r.hold(expired[0], e)
		expired = expired[1:]
	}))
	require.Empty(r, expired)
}

func (r *run) resetTurns() {
	r.backlog.ResetTurns()
	r.turn = 0
}

// moveCursor leaves a message out of the backlog until its next call, as a replay does.
func (r *run) moveCursor() {
	r.closeTail()
	if r.cursor == nil {
		r.cursor = &cursor{Cursor: r.backlog.Cursor(), model: r.model, last: placed{class: 256}}
	}
	putBack := pick(r, "put back", true, true, false)
	for n := pick(r, "steps", 1, 3, 60); n > 0 && r.cursor != nil; n-- {
		r.finishCursorStep(putBack)
		r.takeAtCursor()
	}
}

func (r *run) finishCursorStep(putBack bool) {
	switch c := r.cursor; {
	case c == nil || c.out.Message == nil:
	case putBack:
		c.PutBack(c.out)
		r.insert(c.last)
	default:
		r.hold(c.last.item, c.out)
	}
}

func (r *run) takeAtCursor() {
	c := r.cursor
	i := slices.IndexFunc(r.ready, func(p placed) bool {
		newest := c.sequence
		if r.order.TwoPriorities && p.class == requeued {
			newest = c.requeues
		}
		return byPlace(p, c.last) > 0 && p.rank <= newest
	})
	e, _, ok := c.Take()
	require.Equal(r, i >= 0, ok, "the cursor finds a message")
	if !ok {
		r.cursor = nil
		return
	}
	c.last, c.out = r.remove(i), e
	r.expect(c.last.item, e)
}

// drain empties the backlog. Its last segment is then left to the garbage collector,
// which sometimes comes before the next message.
func (r *run) drain() {
	r.finishCursorStep(true)
	r.cursor = nil
	for r.collect(); len(r.ready) > 0; r.collect() {
		r.popUpTo(len(r.ready))
	}
	r.withPopped(len(r.popped), r.release)
	require.Zero(r, r.backlog.Bytes())
	require.Zero(r, r.budget.Used())
	if pick(r, "collect garbage", false, false, false, true) {
		runtime.GC()
	}
}

func (r *run) compare() {
	var bodyBytes, least int64
	for _, p := range r.ready {
		bodyBytes += int64(len(p.body))
	}
	for _, p := range r.popped {
		least += int64(len(p.body))
	}
	least += bodyBytes + memory.Overhead*int64(len(r.ready)+len(r.popped))
	require.Equal(r, len(r.ready), r.backlog.Len())
	require.Equal(r, bodyBytes, r.backlog.BodyBytes())
	require.GreaterOrEqual(r, r.backlog.Bytes(), least)
	require.GreaterOrEqual(r, r.budget.Used(), r.backlog.Bytes())

	n := pick(r, "first", 0, 1, 7, 40)
	want := r.first(n)
	got, _ := r.backlog.View(n).Entries(0, nil) // which has no runs to read
	require.Len(r, got, len(want))
	for i := range want {
		r.expect(want[i], got[i])
	}
}
