package backlog

import (
	"cmp"
	"slices"
)

// View is the front of a backlog at one moment. It needs no lock, and is used once.
type View struct {
	length        int
	lanes         []laneView
	twoPriorities bool
	turn          int
}

type laneView struct {
	entries []returnedEntry // each with its order
	runs    []Run
}

// View returns what is needed to list the first n messages, and removes none.
func (b *Backlog) View(n int) View {
	v := View{length: n, lanes: make([]laneView, 1)}
	if b.lanes != nil {
		v.lanes, v.twoPriorities, v.turn = make([]laneView, len(b.lanes.all)), b.lanes.TwoPriorities, b.lanes.turn
	}
	for i := range slices.Backward(v.lanes) {
		if l := b.laneAt(i); l != nil {
			v.lanes[i] = l.view(n)
		}
		if !v.twoPriorities {
			n -= len(v.lanes[i].entries)
		}
	}
	return v
}

func (l *lane) view(n int) (v laneView) {
	v.entries = make([]returnedEntry, 0, max(min(n, l.length), 0))
	take := func(e returnedEntry) bool {
		if len(v.entries) >= n {
			return false
		}
		v.entries = append(v.entries, e)
		return true
	}
	if l.returned != nil {
		l.returned.Ascend(take)
	}
	l.all(func(e Entry) bool { return take(returnedEntry{Entry: e, order: e.Sequence}) })
	for r := l.firstRun(); r != nil && n > 0; r = l.runAfter(r.Last) {
		v.runs, n = append(v.runs, *r), n-r.Count
	}
	return v
}

// Find returns the message with that sequence number if it is in memory, and otherwise
// the places on the disk where it may be.
func (b *Backlog) Find(sequence uint64) (found Entry, runs []Run) {
	differs := func(e Entry) bool {
		if e.Sequence == sequence {
			found = e
		}
		return found.Message == nil
	}
	for _, l := range b.allLanes {
		if l.returned != nil {
			l.returned.Ascend(func(r returnedEntry) bool { return differs(r.Entry) })
		}
		l.all(differs)
		if found.Message != nil {
			return found, nil
		}
		for r := l.firstRun(); r != nil; r = l.runAfter(r.Last) {
			if r.IsSingle() && r.sequence == sequence {
				return Entry{}, []Run{*r}
			}
			if !r.IsSingle() && r.First <= sequence && sequence <= r.Last {
				runs = append(runs, Run{StoredIn: r.StoredIn, First: sequence, Last: sequence})
			}
		}
	}
	return Entry{}, runs
}

// Entries returns the messages after the first skip, the next to leave first. It calls
// read for the runs that it needs.
func (v View) Entries(skip int, read func(Run) ([]Entry, error)) ([]Entry, error) {
	skip -= v.dropRuns(skip)
	entries, err := v.all(read)
	return entries[min(skip, len(entries)):], err
}

// dropRuns leaves out whole runs that are sure to be among the first n messages, and
// returns how many messages they had.
func (v *View) dropRuns(n int) (dropped int) {
	for i := len(v.lanes) - 1; i >= 0 && (!v.twoPriorities || v.lanes[highLane].isEmpty()); i-- {
		l := &v.lanes[i]
		passed := 0 // of its entries
		for ; len(l.runs) > 0; l.runs = l.runs[1:] {
			for passed < len(l.entries) && l.entries[passed].order < l.runs[0].Last {
				passed++
			}
			if dropped+passed+l.runs[0].Count > n {
				return dropped
			}
			dropped, v.length = dropped+l.runs[0].Count, v.length-l.runs[0].Count
		}
		n -= len(l.entries)
	}
	return dropped
}

func (v laneView) isEmpty() bool { return len(v.entries)+len(v.runs) == 0 }

func (v View) all(read func(Run) ([]Entry, error)) (entries []Entry, err error) {
	lanes := make([][]Entry, len(v.lanes))
	for i, l := range slices.Backward(v.lanes) {
		if lanes[i], err = l.first(v.length-len(entries), read); err != nil {
			return nil, err
		}
		if !v.twoPriorities || i == requeuedLane {
			entries = append(entries, lanes[i]...)
		}
	}
	for turn := v.turn; v.twoPriorities && len(entries) < v.length && len(lanes[normalLane])+len(lanes[highLane]) > 0; turn++ {
		i := highLane
		if len(lanes[highLane]) == 0 {
			i = normalLane
		} else if len(lanes[normalLane]) > 0 {
			i = chooseClass(turn, lanes[normalLane][0].Sequence, lanes[highLane][0].Sequence)
		}
		entries, lanes[i] = append(entries, lanes[i][0]), lanes[i][1:]
	}
	return entries, nil
}

func (v laneView) first(n int, read func(Run) ([]Entry, error)) ([]Entry, error) {
	entries, wanted := v.entries, n
	for _, r := range v.runs {
		if wanted <= 0 || len(v.entries) >= n && v.entries[n-1].order < r.First {
			break
		}
		more, err := read(r)
		if err != nil {
			return nil, err
		}
		for _, e := range more {
			order := e.Sequence
			if r.IsSingle() {
				order = r.First
			}
			entries = append(entries, returnedEntry{Entry: e, order: order})
		}
		wanted -= len(more)
	}
	if len(v.runs) > 0 {
		slices.SortFunc(entries, func(a, b returnedEntry) int { return cmp.Compare(a.order, b.order) })
	}
	first := make([]Entry, min(n, len(entries)))
	for i := range first {
		first[i] = entries[i].Entry
	}
	return first, nil
}
