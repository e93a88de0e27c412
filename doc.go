// Package warren is RabbitMQ's model as a library: a message broker inside
// your process, in memory.
//
// A publisher sends a [Message] to an [Exchange], which copies it to every
// [Queue] that a [Binding] selects. A [Consumer] receives each one as a
// [Delivery] and settles it: [Delivery.Ack] removes it, [Delivery.Nack] puts it
// back, and [Delivery.Reject] sends it to the queue's dead-letter exchange.
// That is all that most programs need. Start with [New].
//
// To test code that uses RabbitMQ, see package
// [github.com/warren/warren/warrentest]. For typed events with retries, see
// package [github.com/warren/warren/bus]. Both are built on this one.
//
// # Where to look
//
// The core is [Broker], [Exchange], [Queue], [Binding], [Consumer], [Message] and
// [Delivery]. The values that declaring and consuming return are called plain handles.
// They check no permissions, and are safe for concurrent use. [Queue.Handle] and
// [Queue.HandleBatch] run a function for each message. A queue is [Classic] unless it
// is declared as [Quorum] or [Stream].
//
// What RabbitMQ's network clients see is in [Connection] and [Channel]: logins,
// permissions, delivery tags, confirms and transactions. [VirtualHost], [User],
// [Permissions] and [Policy] configure what they may do.
//
// For operations, [Broker.Snapshot] and [Broker.Observe] show what is going on,
// [Queue.Replay] sends dead letters back, [Store] keeps messages on disk, and
// [Faults] makes the broker misbehave for a test.
//
// # Defaults
//
// The rules are those of RabbitMQ 4.2.5, with defaults that neither lose
// messages silently nor grow without bound:
//
//   - A publish that matches no queue is an error, [ErrUnroutable], unless the
//     message is marked Optional.
//   - A consumer holds at most 256 unacknowledged messages, unless
//     [ConsumeOptions].Prefetch is set.
//   - The broker holds at most 512 MiB, unless [Options].MemoryLimit is set. At
//     the limit a publish waits for up to 5 seconds, and then fails.
//
// # Traps
//
// A prefetched message is already unacknowledged: it does not expire, count
// towards a length limit or yield to a higher priority. To see those happen
// behind a slow consumer, give it a Prefetch of 1.
//
// A message outlives the process only if the broker has a [Store] and its queue
// was declared Durable.
//
// After a queue or an exchange is deleted and declared again, the old handle still
// gives [ErrNotFound].
//
// A broker works in virtual time inside a [testing/synctest] bubble, provided
// that it is created there.
package warren
