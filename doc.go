// Package warren is RabbitMQ's model as a library: a message broker inside
// your process, in memory.
//
// A publisher sends a [Message] to an [Exchange], which copies it to every
// [Queue] that a [Binding] selects. A [Consumer] receives each one as a
// [Delivery] and settles it: [Delivery.Ack] removes it, [Delivery.Nack] puts it
// back, and [Delivery.Reject] sends it to the queue's dead-letter exchange.
// That is all that most programs need. Start with [New].
//
// # Where to look
//
// The core is [Broker], [Exchange], [Queue], [Binding], [Consumer], [Message] and
// [Delivery]. These handles are trusted, and safe for concurrent use. [Queue.Handle]
// and [Queue.HandleBatch] run a function for each message, and [Quorum] and [Stream]
// are the other types of queue.
//
// What RabbitMQ's network clients see is in [Connection] and [Channel]: logins,
// permissions, delivery tags, confirms and transactions. [VirtualHost], [User],
// [Permissions] and [Policy] configure what they may do.
//
// For operations, [Broker.Snapshot] and [Broker.Observe] show what is going on,
// [Queue.Replay] sends dead letters back, [Store] keeps messages on disk, and
// [Faults] makes the broker misbehave for a test.
//
// # Safer than the wire
//
// The rules are those of RabbitMQ 4.2.5, with defaults that neither lose
// messages silently nor grow without bound:
//
//   - A publish that matches no queue is an error, [ErrUnroutable], unless the
//     message is marked Optional.
//   - A consumer holds at most 256 unacknowledged messages, unless set.
//   - The broker holds at most 512 MiB, unless set. Then publishers wait, for
//     at most 5 seconds.
//
// # Traps
//
// A prefetched message is already unacknowledged: it does not expire, count
// towards a length limit or yield to a higher priority. To see those happen
// behind a slow consumer, give it a Prefetch of 1.
//
// A handle means one incarnation. After a queue is deleted and declared again,
// the old handle gives [ErrNotFound].
//
// A broker works in virtual time inside a [testing/synctest] bubble, provided
// that it is created there.
package warren
