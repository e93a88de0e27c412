package transport

import "context"

// Batch gathers messages for [Transport.SendAll].
type Batch struct {
	messages []Message
	bytes    int
}

// Add reports whether the batch is full.
func (b *Batch) Add(m Message) bool {
	const mostMessages, mostBytes = 256, 4 << 20
	if b.messages == nil {
		b.messages = make([]Message, 0, mostMessages)
	}
	b.messages, b.bytes = append(b.messages, m), b.bytes+len(m.Body)
	return len(b.messages) >= mostMessages || b.bytes >= mostBytes
}

// Take returns the messages, and empties the batch.
func (b *Batch) Take() []Message {
	messages := b.messages
	*b = Batch{}
	return messages
}

// Mover is a [Transport] whose Browse cannot show all of a long queue.
type Mover interface {
	// Move replaces each message that is ready in one queue by a copy in another, in
	// order. It declares that one if there are any. After an error, some may be in both.
	Move(ctx context.Context, from string, to Queue, copyOf func(Delivery) Message) error
}
