package warren

import (
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
)

// topicMemo remembers which nodes of a trie some keys have matched, since most
// programs use the same few over and over. Any bind or unbind discards it whole.
type topicMemo [512]atomic.Pointer[topicMatch]

type topicMatch struct {
	key   string
	nodes []*trieNode
}

const (
	// Only one search in so many is remembered. A key in heavy use soon gets its
	// turn, and those that come once cost next to nothing.
	searchesPerMemo = 64
	mostNodesInMemo = 8
)

var memoSeed = maphash.MakeSeed()

func (m *topicMemo) place(key string) *atomic.Pointer[topicMatch] {
	return &m[maphash.String(memoSeed, key)%uint64(len(m))]
}

// match returns the nodes that key leads to. They are valid until s is used again.
func (t *topicTrie) match(s *trieWalk, key string) []*trieNode {
	memo := t.memo.Load()
	if memo != nil {
		if known := memo.place(key).Load(); known != nil && known.key == key {
			return known.nodes
		}
	}
	if rand.N(searchesPerMemo) != 0 {
		return s.search(&t.root, key)
	}
	if memo == nil { // before the search, so that a bind during it discards the result
		memo = new(topicMemo)
		t.memo.Store(memo)
	}
	nodes := s.search(&t.root, key)
	if len(nodes) <= mostNodesInMemo {
		memo.place(key).Store(&topicMatch{strings.Clone(key), slices.Clone(nodes)})
	}
	return nodes
}
