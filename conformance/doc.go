// Package conformance holds the tests that compare Warren with RabbitMQ. It has
// nothing to import.
//
// Its scenarios always run on Warren, over a loopback socket. With
// WARREN_RABBITMQ_URL set they run on that server too, and so does a
// differential test, which sends both brokers the same random operations. See
// docs/rabbitmq.md.
package conformance
