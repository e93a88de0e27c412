package pattern

import (
	"bytes"
	"index/suffixarray"
	"iter"
	"slices"
)

// Names finds, among many names, those that a pattern may match. It is an index
// over names that are kept elsewhere, built when it is first asked, and it need
// not hear of removals. It is empty when zero, and not safe for concurrent use.
type Names struct {
	built bool
	added []string // since the last search
	runs  []run    // each more than twice as large as the next, so there are few
	room  int      // for more names, before so many may be stale that it starts afresh
}

// run is a suffix array over some names.
type run struct {
	names  []string
	starts []int // of each name's first edge
	index  *suffixarray.Index
}

// Add notes a new name.
func (n *Names) Add(name string) {
	switch {
	case !n.built:
	case n.room == 0:
		*n = Names{}
	default:
		n.added = append(n.added, name)
		n.room--
	}
}

// Candidates returns every name that the pattern with that key matches, and
// perhaps others, some of which may have been removed. all yields the names that
// exist.
func (n *Names) Candidates(key Key, all iter.Seq[string]) (names []string) {
	if slices.Equal(key.texts, anyName) {
		return slices.Collect(all)
	}
	if !n.built {
		n.built, n.added = true, slices.Collect(all)
		n.room = len(n.added)
	}
	n.indexAdded()
	for _, r := range n.runs {
		for _, text := range key.texts {
			for _, offset := range r.index.Lookup([]byte(text), -1) {
				after, _ := slices.BinarySearch(r.starts, offset+1)
				names = append(names, r.names[after-1])
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (n *Names) indexAdded() {
	if len(n.added) == 0 {
		return
	}
	r := run{names: n.added}
	for last := len(n.runs) - 1; last >= 0 && len(n.runs[last].names) <= 2*len(r.names); last-- {
		r.names = append(r.names, n.runs[last].names...)
		n.runs = slices.Delete(n.runs, last, last+1)
	}
	var text bytes.Buffer
	for _, name := range r.names {
		r.starts = append(r.starts, text.Len())
		text.WriteString(edge + name + edge)
	}
	r.index = suffixarray.New(text.Bytes())
	n.added, n.runs = nil, append(n.runs, r)
}
