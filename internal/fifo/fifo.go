// Package fifo is a first-in, first-out queue whose memory follows its length.
//
// Items live in a list of chunks, so growing never copies, and a queue that
// has drained keeps only one small chunk.
package fifo

import "iter"

const (
	smallestChunk = 2
	largestChunk  = 256
)

// Queue is empty when zero. It is not safe for concurrent use.
type Queue[T any] struct {
	head, tail *chunk[T]
	spare      *chunk[T] // saves an allocation while the length holds steady
	length     int
}

type chunk[T any] struct {
	items []T
	start int
	next  *chunk[T]
}

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.length }

// Push adds item at the back.
func (q *Queue[T]) Push(item T) {
	if q.tail == nil || len(q.tail.items) == cap(q.tail.items) {
		q.grow()
	}
	q.tail.items = append(q.tail.items, item)
	q.length++
}

func (q *Queue[T]) grow() {
	next := q.spare
	q.spare = nil
	if next == nil {
		next = &chunk[T]{items: make([]T, 0, min(max(4*q.length, smallestChunk), largestChunk))}
	}
	if q.tail == nil {
		q.head = next
	} else {
		q.tail.next = next
	}
	q.tail = next
}

// Append moves all of other's items to the back, in bounded time.
func (q *Queue[T]) Append(other *Queue[T]) {
	if q.length > 0 && other.length < 4*largestChunk { // linking would strand the room in two chunks
		for other.length > 0 {
			q.Push(other.Pop())
		}
	}
	if other.length == 0 {
		return
	}
	if q.tail == nil {
		q.head = other.head
	} else {
		q.tail.next = other.head
	}
	q.tail, q.length = other.tail, q.length+other.length
	other.head, other.tail, other.length = nil, nil, 0
}

// Front returns the oldest item of a queue that is not empty.
func (q *Queue[T]) Front() *T { return &q.head.items[q.head.start] }

// Back returns the newest item of a queue that is not empty.
func (q *Queue[T]) Back() *T { return &q.tail.items[len(q.tail.items)-1] }

// Pop removes and returns the oldest item of a queue that is not empty.
func (q *Queue[T]) Pop() T {
	var zero T
	head := q.head
	item := head.items[head.start]
	head.items[head.start] = zero
	head.start++
	q.length--
	if head.start == len(head.items) {
		q.dropHead()
	}
	return item
}

func (q *Queue[T]) dropHead() {
	used := q.head
	q.head = used.next
	*used = chunk[T]{items: used.items[:0]}
	switch {
	case q.head != nil:
		// An outgrown chunk would go round for ever, pushing out larger spares.
		if cap(used.items) >= cap(q.tail.items) {
			q.spare = used
		}
	case cap(used.items) > smallestChunk:
		q.tail, q.spare = nil, nil
	default:
		q.tail, q.spare = nil, used
	}
}

// All yields the items, oldest first.
func (q *Queue[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for c := q.head; c != nil; c = c.next {
			for _, item := range c.items[c.start:] {
				if !yield(item) {
					return
				}
			}
		}
	}
}
