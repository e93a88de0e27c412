package warren

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/warren/warren/internal/rabbit"
)

// The kinds of failure, for [errors.Is].
var (
	// ErrClosed means that the broker, connection, channel or consumer is closed.
	ErrClosed = errors.New("warren: closed")
	// ErrRestarted means that [Broker.Restart] ended a connection or a consumer. It
	// comes with ErrClosed.
	ErrRestarted = errors.New("warren: broker restarted")
	// ErrNotFound means that something does not exist, or has been deleted.
	ErrNotFound = errors.New("warren: not found")
	// ErrInvalid means that an argument, option or message is not legal.
	ErrInvalid = errors.New("warren: invalid input")
	// ErrConflict means that a legal request does not fit what exists: a
	// redeclare that differs, or a delete of something in use.
	ErrConflict = errors.New("warren: conflict")
	// ErrAccessRefused means a failed login, a missing permission, a reserved
	// name, or a queue that another client has for its exclusive use.
	ErrAccessRefused = errors.New("warren: access refused")
	// ErrNotImplemented means that Warren does not support the request. RabbitMQ may not
	// either.
	ErrNotImplemented = errors.New("warren: not implemented")
	// ErrUnroutable means that a message matched no queue.
	ErrUnroutable = errors.New("warren: unroutable")
	// ErrQueueFull means that some queues refused a message. A [QueueFullError]
	// lists them.
	ErrQueueFull = errors.New("warren: queue full")
	// ErrLimitReached means that a [Limit] has no room for another connection,
	// channel or queue.
	ErrLimitReached = errors.New("warren: limit reached")
	// ErrRefused means that [Faults.NackNext] turned a message away.
	ErrRefused = errors.New("warren: refused")
	// ErrMemoryLimit means that no room came free for a message in time.
	ErrMemoryLimit = errors.New("warren: memory limit reached")
	// ErrUnconfirmed means that a publish or a declaration has taken effect, but may not
	// be safe: the store failed, or the outcome was withheld for longer than the caller
	// would wait.
	ErrUnconfirmed = errors.New("warren: not confirmed")
	// ErrStore means that the broker's [Store] cannot be read or written.
	ErrStore = errors.New("warren: store failed")
	// ErrAlreadySettled means that a delivery is no longer there to be settled.
	ErrAlreadySettled = errors.New("warren: already settled")
	// ErrAckTimeout means that a consumer held a delivery for too long.
	ErrAckTimeout = errors.New("warren: acknowledgement timed out")
	// ErrRouter means that a [Router] panicked, or chose a binding that it was not given.
	ErrRouter = errors.New("warren: exchange type failed")
)

// Error is a refusal, as RabbitMQ would put it. It wraps one or more of the Err
// values of this package.
type Error struct {
	Code int    // AMQP's reply code, such as 404
	Text string // names the entity and the cause

	causes []error
}

// Error returns the text.
func (e *Error) Error() string { return "warren: " + e.Text }

// Unwrap returns the kinds of failure that e is.
func (e *Error) Unwrap() []error { return e.causes }

func refusal(code int, kind error, format string, args ...any) *Error {
	return &Error{Code: code, Text: fmt.Sprintf(format, args...), causes: []error{kind}}
}

// and adds a cause to a new error.
func (e *Error) and(cause error) *Error {
	e.causes = append(e.causes, cause)
	return e
}

func invalid(format string, args ...any) error {
	return refusal(rabbit.PreconditionFailed, ErrInvalid, format, args...)
}

func conflict(format string, args ...any) error {
	return refusal(rabbit.PreconditionFailed, ErrConflict, format, args...)
}

func forbidden(format string, args ...any) error {
	return refusal(rabbit.AccessRefused, ErrAccessRefused, format, args...)
}

func notImplemented(format string, args ...any) error {
	return refusal(rabbit.NotImplemented, ErrNotImplemented, format, args...)
}

func notFound(what fmt.Stringer) error {
	return refusal(rabbit.NotFound, ErrNotFound, "no %s", what)
}

// QueueFullError is the [ErrQueueFull] of one publish.
type QueueFullError struct {
	// Queues are those that refused the message. Any others keep their copy.
	Queues []string
}

// Error names the queues.
func (e *QueueFullError) Error() string {
	return "warren: message refused by full queue '" + strings.Join(e.Queues, "', '") + "'"
}

// Unwrap returns [ErrQueueFull].
func (e *QueueFullError) Unwrap() error { return ErrQueueFull }

// resource names an exchange or a queue in RabbitMQ's words.
type resource struct {
	kind, name, vhost string
}

func (r resource) String() string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", r.kind, r.name, r.vhost)
}

// maxName is the length of AMQP's short string, which carries names and keys.
const maxName = 255

func checkName(what, name string) error {
	if len(name) > maxName {
		return nameTooLong(what, name)
	}
	return nil
}

func nameTooLong(what, name string) error {
	return invalid("%s %.32q... has %d bytes, over the limit of %d", what, name, len(name), maxName)
}

// tombstone says why something has ended, and can be read without a lock.
type tombstone struct {
	cause atomic.Pointer[error]
}

func (t *tombstone) set(cause error) { t.cause.Store(&cause) }

func (t *tombstone) err() error {
	if cause := t.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// textOf returns an error's text, to be quoted in another.
func textOf(err error) string { return strings.TrimPrefix(err.Error(), "warren: ") }
