package warren

import (
	"strings"
	"sync/atomic"

	"github.com/warren/warren/internal/index"
)

// topicTrie has a node for each prefix of each binding key. It is read without
// a lock: a node is unlinked only when nothing is bound at or below it.
type topicTrie struct {
	root trieNode
	memo atomic.Pointer[topicMemo] // or nil
}

type trieNode struct {
	literals   index.Map[trieNode]
	star, hash atomic.Pointer[trieNode]
	bindings   bindingSet
}

// words splits a key. The empty key has none, but "a..b" has three.
func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func (n *trieNode) wildcard(word string) *atomic.Pointer[trieNode] {
	switch word {
	case "*":
		return &n.star
	case "#":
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
	n := &t.root
	for _, word := range words(b.key) {
		child := n.child(word)
		if child == nil {
			child = new(trieNode)
			n.setChild(word, child)
		}
		n = child
	}
	n.bindings.add(b)
	t.memo.Store(nil)
	return nil
}

func (t *topicTrie) unbind(b *Binding) {
	t.root.remove(b, words(b.key))
	t.memo.Store(nil)
}

// remove reports whether n is of no more use.
func (n *trieNode) remove(b *Binding, path []string) bool {
	if len(path) == 0 {
		n.bindings.remove(b)
	} else if n.child(path[0]).remove(b, path[1:]) {
		n.setChild(path[0], nil)
	}
	return n.bindings.empty() && n.literals.Empty() && n.star.Load() == nil && n.hash.Load() == nil
}

// trieWalk is the nodes that the words so far lead to. A # node, once reached,
// takes every further word, so it stays. Any other node has one way in, from
// its parent, so it cannot be there twice. A step therefore costs at most the
// number of nodes, however many # there are.
type trieWalk struct {
	nodes, next []*trieNode
	hashes      set[*trieNode]
}

func (t *topicTrie) route(w *walk, key string) {
	for _, n := range t.match(&w.trie, key) {
		w.addAll(&n.bindings)
	}
}

func (s *trieWalk) search(root *trieNode, key string) []*trieNode {
	s.next = s.next[:0]
	s.enter(root)
	for more := key != ""; more && len(s.next)+len(s.hashes.items) > 0; {
		var word string
		word, key, more = cutWord(key)
		s.step(word)
	}
	s.next = append(s.next, s.hashes.items...)
	s.hashes.reset()
	return s.next
}

// cutWord is strings.Cut at a dot, for words too short to repay a vector search.
func cutWord(key string) (word, rest string, more bool) {
	for i := range len(key) {
		if key[i] == '.' {
			return key[:i], key[i+1:], true
		}
	}
	return key, "", false
}

func (s *trieWalk) step(word string) {
	nodes := s.next
	if len(s.hashes.items) > 0 {
		nodes = append(nodes, s.hashes.items...)
	}
	s.nodes, s.next = nodes, s.nodes[:0]
	key := index.KeyOf(word)
	for _, n := range nodes {
		if child := n.literals.Find(key); child != nil {
			s.enter(child)
		}
		if child := n.star.Load(); child != nil {
			s.enter(child)
		}
	}
}

// enter reaches n and, since # may take no word, the # nodes straight after it.
func (s *trieWalk) enter(n *trieNode) {
	s.next = append(s.next, n)
	for n = n.hash.Load(); n != nil && s.hashes.add(n); {
		n = n.hash.Load()
	}
}
