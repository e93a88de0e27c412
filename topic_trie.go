package warren

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/index"
	"github.com/warren/warren/internal/match"
)

// topicTrie has a node for each prefix of each binding key. It is read without
// a lock: a node is unlinked only when nothing is bound at or below it.
type topicTrie struct {
	root trieNode
	memo atomic.Pointer[topicMemo] // or nil
	mu   sync.Mutex                // keeps a bind apart from a search that is to be remembered
}

type trieNode struct {
	literals   index.Map[trieNode]
	star, hash atomic.Pointer[trieNode]
	bindings   bindingSet
}

func (n *trieNode) wildcard(word string) *atomic.Pointer[trieNode] {
	switch word {
	case match.OneWord:
		return &n.star
	case match.AnyWords:
		return &n.hash
	}
	return nil
}

func (n *trieNode) child(word string) *trieNode {
	if edge := n.wildcard(word); edge != nil {
		return edge.Load()
	}
	return n.literals.Get(word)
}

// setChild links child, or unlinks the present one if child is nil.
func (n *trieNode) setChild(word string, child *trieNode) {
	switch edge := n.wildcard(word); {
	case edge != nil:
		edge.Store(child)
	case child != nil:
		n.literals.Set(word, child)
	default:
		n.literals.Delete(word)
	}
}

func (t *topicTrie) bind(b *Binding) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := &t.root
	for words := match.WordsOf(b.key); words.More(); {
		var word string
		word, words = words.Cut()
		child := n.child(word)
		if child == nil {
			child = new(trieNode)
			n.setChild(word, child)
		}
		n = child
	}
	isNew := n.bindings.empty()
	n.bindings.add(b)
	if isNew {
		t.forgetLocked(b.key)
	}
	return nil
}

// unbind leaves the memo alone: a set that it remembers is then just empty.
func (t *topicTrie) unbind(b *Binding) {
	if t.root.remove(b, match.WordsOf(b.key)) {
		t.memo.Store(nil)
	}
}

// remove reports whether n is of no more use.
func (n *trieNode) remove(b *Binding, path match.Words) bool {
	if !path.More() {
		n.bindings.remove(b)
	} else if word, rest := path.Cut(); n.child(word).remove(b, rest) {
		n.setChild(word, nil)
	}
	return n.bindings.empty() && n.literals.Empty() && n.star.Load() == nil && n.hash.Load() == nil
}

func (t *topicTrie) route(w *walk) {
	for key := range w.keys {
		for _, n := range t.match(&w.trie, key) {
			w.addAll(&n.bindings)
		}
	}
}

func (t *topicTrie) lookUp(key string) []*Queue {
	switch known := t.recall(key); {
	case known == nil:
		return nil
	case len(known.nodes) == 1:
		return known.nodes[0].bindings.queuesAlone()
	default:
		return known.queues()
	}
}

// trieWalk is the nodes that the words so far lead to. A # node, once reached,
// takes every further word, so it stays. Any other node has one way in, from
// its parent, so it cannot be there twice. A step therefore costs at most the
// number of nodes, however many # there are.
type trieWalk struct {
	nodes, next []*trieNode
	hashes      set[*trieNode]
	searches    uint
	misses      uint // keys in a row that no memo knew
}

// search returns the nodes that key leads to. They are valid until the next search.
// It goes a word at a time, so that the cache misses of different branches overlap.
func (s *trieWalk) search(root *trieNode, key string) []*trieNode {
	nodes, next := append(s.nodes[:0], root), s.next
	for words := match.WordsOf(key); ; {
		// Since # may take no word, reaching a node reaches the # nodes straight after it.
		for _, n := range nodes {
			for n = n.hash.Load(); n != nil && s.hashes.add(n); {
				n = n.hash.Load()
			}
		}
		if len(s.hashes.items) > 0 {
			nodes = append(nodes, s.hashes.items...)
		}
		if !words.More() || len(nodes) == 0 {
			break
		}
		var word string
		word, words = words.Cut()
		edge := index.KeyOf(word)
		next = next[:0]
		for _, n := range nodes {
			if !n.literals.Empty() {
				if child := n.literals.Find(edge); child != nil {
					next = append(next, child)
				}
			}
			if child := n.star.Load(); child != nil {
				next = append(next, child)
			}
		}
		nodes, next = next, nodes
	}
	s.nodes, s.next = nodes, next
	s.hashes.reset()
	return nodes
}

// topicMemo remembers which nodes of a trie some keys lead to, since most
// programs use the same few over and over. It takes 17% off the time from publish
// to ack with one key of three words, and halves a Route among 10,000 patterns.
type topicMemo struct {
	slots [512]atomic.Pointer[topicMatch]
	used  int // guarded by the trie's lock
}

type topicMatch struct {
	key   string
	nodes []*trieNode
	union atomic.Pointer[queueUnion] // or nil
}

// queueUnion is the queues of several nodes, with the lists that it was made from.
type queueUnion struct {
	lists  [][]*Queue
	queues []*Queue
}

// queues is lookUp for a key that matches several patterns. It takes a tenth off the
// time of an event that a bus retains.
func (m *topicMatch) queues() []*Queue {
	isCurrent := func(n *trieNode, list []*Queue) bool { return slices.Equal(n.bindings.queuesAlone(), list) }
	if u := m.union.Load(); u != nil && slices.EqualFunc(m.nodes, u.lists, isCurrent) {
		return u.queues
	}
	lists := make([][]*Queue, 0, mostNodesInMemo)
	for _, n := range m.nodes {
		list := n.bindings.queuesAlone()
		if list == nil || len(list) > longestListInUnion {
			return nil
		}
		lists = append(lists, list)
	}
	var queues set[*Queue]
	for _, q := range slices.Concat(lists...) {
		queues.add(q)
	}
	m.union.Store(&queueUnion{slices.Clone(lists), queues.items})
	return queues.items
}

const (
	// Only one search in so many is remembered. A key in heavy use soon gets its
	// turn, and those that come once cost next to nothing. The number is prime, so
	// that keys which come in rotation all get one.
	searchesPerMemo = 61
	mostNodesInMemo = 8
	// A union may keep queues alive that have been deleted since, so it is kept small.
	longestListInUnion = 8
	// While keys do not repeat, most go past the memo, until one is found in it.
	missesBeforeSkipping    = 32
	keysPerAskWhileSkipping = 7
	// A bind discards a fuller memo whole, rather than try its pattern on each key.
	mostKeysToSift = 32
)

var memoSeed = maphash.MakeSeed()

func (m *topicMemo) slot(key string) *atomic.Pointer[topicMatch] {
	return &m.slots[maphash.String(memoSeed, key)%uint64(len(m.slots))]
}

// recall returns nil if the memo does not have the key.
func (t *topicTrie) recall(key string) *topicMatch {
	if memo := t.memo.Load(); memo != nil {
		if known := memo.slot(key).Load(); known != nil && known.key == key {
			return known
		}
	}
	return nil
}

// match is [trieWalk.search], by way of the memo.
func (t *topicTrie) match(s *trieWalk, key string) []*trieNode {
	if s.misses < missesBeforeSkipping || s.misses%keysPerAskWhileSkipping == 0 {
		if known := t.recall(key); known != nil {
			s.misses = 0
			return known.nodes
		}
	}
	s.misses++
	s.searches++
	if s.searches%searchesPerMemo != 0 || !t.mu.TryLock() {
		return s.search(&t.root, key)
	}
	defer t.mu.Unlock()
	nodes := slices.DeleteFunc(s.search(&t.root, key), func(n *trieNode) bool { return n.bindings.empty() })
	if len(nodes) > mostNodesInMemo {
		return nodes
	}
	memo := t.memo.Load()
	if memo == nil {
		memo = new(topicMemo)
		t.memo.Store(memo)
	}
	if memo.slot(key).Swap(&topicMatch{key: strings.Clone(key), nodes: slices.Clone(nodes)}) == nil {
		memo.used++
	}
	return nodes
}

// forgetLocked drops from the memo the keys that a new pattern matches.
func (t *topicTrie) forgetLocked(pattern string) {
	memo := t.memo.Load()
	if memo == nil || memo.used > mostKeysToSift {
		t.memo.Store(nil)
		return
	}
	for i := range memo.slots {
		if known := memo.slots[i].Load(); known != nil && match.Topic(pattern, known.key) {
			memo.slots[i].Store(nil)
			memo.used--
		}
	}
}
