package bus

import (
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// Permanent marks a handler's error as one that no retry can cure, so the event
// is parked at once.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// RetryAfter marks a handler's error as one that time will cure, such as a rate
// limit. The event is tried again after d, which is kept between a millisecond and
// [MaxDelay], and this attempt does not count. It returns nil if err is nil.
func RetryAfter(err error, d time.Duration) error {
	if err == nil {
		return nil
	}
	return postponed{err, min(max(d, time.Millisecond), MaxDelay)}
}

type postponed struct {
	error
	wait time.Duration
}

func (p postponed) Unwrap() error { return p.error }

// find is [errors.As] for a handler's error.
func find[T error](err error) (found T, ok bool) {
	if err == nil {
		return found, false
	}
	defer func() { _ = recover() }() // Unwrap is the user's, and err may be a nil pointer
	var target T
	ok = errors.As(err, &target)
	return target, ok
}

type panicked struct{ value, stack string }

func (p panicked) Error() string { return "panic: " + p.value + "\n" + p.stack }

func recoverInto(err *error) {
	if value := recover(); value != nil {
		*err = panicked{fmt.Sprint(value), string(debug.Stack())}
	}
}

var errGoexit = Permanent(errors.New("the handler ended its goroutine"))
