package warren

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/warren/warren/internal/field"
)

// queueArgument is one that RabbitMQ knows. It ignores all others.
type queueArgument struct {
	name            string
	problem         func(field.Value) string // in RabbitMQ's words, or "" if there is none
	classic, quorum bool                     // the types that take it
}

var queueArguments = []queueArgument{
	{"x-expires", integerProblem(expiresProblem), true, true},
	{"x-message-ttl", integerProblem(ttlProblem), true, true},
	{deadLetterExchangeArgument, nameProblem, true, true},
	{deadLetterKeyArgument, nameProblem, true, true},
	{"x-dead-letter-strategy", deadLetterStrategyProblem, false, true},
	{"x-max-length", rangeProblem(math.MaxInt64), true, true},
	{"x-max-length-bytes", rangeProblem(math.MaxInt64), true, true},
	{"x-max-in-memory-length", rangeProblem(math.MaxInt64), false, true},
	{"x-max-in-memory-bytes", rangeProblem(math.MaxInt64), false, true},
	{maxPriorityArgument, rangeProblem(math.MaxUint8), true, false},
	{"x-overflow", overflowProblem, true, true},
	{"x-queue-mode", textProblem(queueModeProblem), true, false},
	{"x-queue-version", integerProblem(queueVersionProblem), true, false},
	{singleActiveArgument, typeProblem("bool"), true, true},
	{queueTypeArgument, textProblem(queueTypeProblem), true, true},
	{"x-queue-master-locator", noProblem, true, false},
	{"x-queue-leader-locator", leaderLocatorProblem, true, true},
	{"x-quorum-initial-group-size", integerProblem(positiveProblem), false, true},
	{"x-delivery-limit", noProblem, false, true},
	{"x-max-age", noProblem, false, false},
	{"x-stream-max-segment-size-bytes", rangeProblem(math.MaxInt64), false, false},
	{"x-stream-filter-size-bytes", rangeProblem(math.MaxInt64), false, false},
	{"x-initial-cluster-size", integerProblem(positiveProblem), false, false},
}

func (a queueArgument) takenBy(s queueSpec) bool {
	return s.quorum && a.quorum || !s.quorum && a.classic
}

// check gives RabbitMQ's verdict on a new queue.
func (s queueSpec) check(r resource) error {
	for _, a := range queueArguments {
		value := s.args.Get(a.name)
		if value == "" {
			continue
		}
		problem := a.problem(value)
		if problem == "" && a.name == deadLetterKeyArgument && s.args.Get(deadLetterExchangeArgument) == "" {
			problem = "routing_key_but_no_dlx_defined"
		}
		if problem != "" {
			return invalid("invalid arg '%s' for %s: %s", a.name, r, problem)
		}
	}
	if s.queueType() == stream {
		return notImplemented("cannot declare %s: streams are not implemented", r)
	}
	for _, a := range queueArguments {
		if !a.takenBy(s) && s.args.Get(a.name) != "" {
			return invalid("invalid arg '%s' for %s of queue type rabbit_%s_queue", a.name, r, s.queueType())
		}
	}
	return s.checkQuorumFlags(r)
}

func (q *Queue) checkEquivalent(spec queueSpec) error {
	if spec.owner != q.owner {
		return q.lockedError()
	}
	r := q.resource()
	err := cmp.Or(
		checkEquivalent(r, "durable", spec.durable, q.durable),
		checkEquivalent(r, "auto_delete", spec.autoDelete, q.autoDelete),
	)
	for _, a := range queueArguments {
		if err == nil && spec.args != q.args && a.takenBy(q.queueSpec) {
			err = checkEquivalentArguments(r, spec.args, q.args, a.name)
		}
	}
	return err
}

func noProblem(field.Value) string { return "" }

func typeProblem(wanted string) func(field.Value) string {
	return func(v field.Value) string {
		if v.Type() != wanted {
			return "{unacceptable_type," + v.Type() + "}"
		}
		return ""
	}
}

func textProblem[T ~string](problem func(T) string) func(field.Value) string {
	return func(v field.Value) string {
		text, _ := v.Text()
		return cmp.Or(typeProblem("longstr")(v), problem(T(text)))
	}
}

func choiceProblem[T ~string](problem string, choices ...T) func(field.Value) string {
	return textProblem(func(choice T) string {
		if slices.Contains(choices, choice) {
			return ""
		}
		return problem
	})
}

var nameProblem = textProblem(func(name string) string {
	if len(name) > maxName {
		return fmt.Sprintf("longer than %d bytes", maxName)
	}
	return ""
})

func queueModeProblem(mode string) string {
	if mode == "default" || mode == "lazy" {
		return ""
	}
	return `"unsupported queue mode '` + mode + `'"`
}

func queueTypeProblem(t QueueType) string {
	if t == Classic || t == Quorum || t == stream {
		return ""
	}
	return `"unsupported queue type '` + string(t) + `'"`
}

func integerProblem(problem func(int64) string) func(field.Value) string {
	return func(v field.Value) string {
		if n, ok := v.Int(); ok {
			return problem(n)
		}
		return `"expected integer, got ` + v.Type() + `"`
	}
}

func boundsProblem(n, most int64, tooLarge string) string {
	switch {
	case n < 0:
		return fmt.Sprintf("{value_negative,%d}", n)
	case n > most:
		return fmt.Sprintf("{%s,%d}", tooLarge, n)
	}
	return ""
}

func rangeProblem(most int64) func(field.Value) string {
	return integerProblem(func(n int64) string { return boundsProblem(n, most, "max_value_exceeded") })
}

func ttlProblem(n int64) string     { return boundsProblem(n, maxMilliseconds, "value_too_large") }
func expiresProblem(n int64) string { return cmp.Or(positiveProblem(n), ttlProblem(n)) }

func positiveProblem(n int64) string {
	if n == 0 {
		return "{value_zero,0}"
	}
	return boundsProblem(n, math.MaxInt64, "")
}

func queueVersionProblem(n int64) string {
	if n == 1 || n == 2 {
		return ""
	}
	return cmp.Or(boundsProblem(n, math.MaxInt64, ""), fmt.Sprintf(`"unsupported queue version '%d'"`, n))
}

var (
	anyIntegerProblem         = integerProblem(func(int64) string { return "" })
	deadLetterStrategyProblem = choiceProblem("invalid_dlx_strategy", "at-most-once", "at-least-once")
	overflowProblem           = choiceProblem("invalid_overflow", DropHead, RejectPublish, RejectPublishDLX)
	leaderLocatorProblem      = choiceProblem("invalid_queue_locator_arg", "client-local", "balanced", "random", "least-leaders")
)
