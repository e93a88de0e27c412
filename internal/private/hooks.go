package private

import "context"

// Registered holds the root package's [Hooks]. Front ends get them, with their
// types, from package frontend.
var Registered any

// Hooks are unexported functions of the root package. That package imports this
// one, so its types are parameters here.
type Hooks[Connection, Channel, Delivery, Credentials any] struct {
	// Trust vouches for a name, which need not be a user's. Connect then checks no
	// password and no permissions.
	Trust func(*Credentials)
	// Attach hands a new connection to a server. Its publishes then wait for memory
	// without a time limit, and notify is called whenever Pending has more to return.
	// That happens under the broker's locks, so notify must not wait or call back.
	Attach func(c *Connection, notify func())
	// Pending appends to buffer the channels that need a Receive: since the last call
	// they have had a notice, or the broker has closed them.
	Pending func(c *Connection, buffer []*Channel) []*Channel
	// DisconnectAll closes connections together, for a server that is shutting down.
	// Unlike closing them one by one, it loses nothing that a crash would keep: no
	// message passes from one of them to the next or meets its delivery limit, and a
	// durable auto-delete queue stays.
	DisconnectAll func([]*Connection)

	// Reserve waits, as a publish does, until there is room for so many bytes of a
	// message that is still arriving. They are counted until Unreserve.
	Reserve   func(ctx context.Context, ch *Channel, bytes int64) error
	Unreserve func(c *Connection, bytes int64)
	// Publish is Channel.Publish for a message from the wire.
	Publish func(ctx context.Context, ch *Channel, m *Encoded) (sequence uint64, err error)

	// EncodedProperties returns the properties as they stand in AMQP's content header.
	EncodedProperties func(Delivery) string
	// Retain counts a delivery's message towards the memory limit, settled or not,
	// until Release.
	Retain, Release func(*Connection, Delivery)
}

// Encoded is a message whose properties stand as in AMQP's content header. They
// are checked, and reach consumers as they are.
type Encoded struct {
	Exchange, Key    string
	Properties, Body []byte
	Optional         bool
	// Buffer, if it is not nil, holds Body at message.BodyOffset. The broker may keep
	// it in place of a copy, so the caller must not use it again.
	Buffer []byte
	// Reserved is how much of the message's cost the caller has reserved.
	Reserved int64
	// Sending, if it is not nil, is called once all waiting is over, just before the
	// queues get the message.
	Sending func()
}
