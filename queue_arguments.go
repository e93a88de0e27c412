package warren

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
)

// The arguments that each type of queue takes, in the order in which RabbitMQ
// compares them. It refuses those of another type, and ignores all others.
var (
	classicArguments = strings.Fields(`x-expires x-message-ttl x-dead-letter-exchange x-dead-letter-routing-key
		x-max-length x-max-length-bytes x-max-priority x-overflow x-queue-mode x-queue-version
		x-single-active-consumer x-queue-type x-queue-master-locator x-queue-leader-locator`)
	quorumArguments = strings.Fields(`x-dead-letter-exchange x-dead-letter-routing-key x-dead-letter-strategy x-expires
		x-max-length x-max-length-bytes x-max-in-memory-length x-max-in-memory-bytes x-overflow x-single-active-consumer
		x-queue-type x-quorum-initial-group-size x-delivery-limit x-message-ttl x-queue-leader-locator`)
	knownArguments = slices.Concat(classicArguments, quorumArguments,
		strings.Fields("x-max-age x-stream-max-segment-size-bytes x-initial-cluster-size"))
)

// argumentChecks are in the order in which RabbitMQ makes them.
var argumentChecks = []struct {
	name    string
	problem func(field.Value) string // in RabbitMQ's words, or "" if there is none
}{
	{"x-expires", integerProblem(expiresProblem)},
	{"x-message-ttl", integerProblem(ttlProblem)},
	{deadLetterExchangeArgument, nameProblem},
	{deadLetterKeyArgument, nameProblem},
	{"x-dead-letter-strategy", deadLetterStrategyProblem},
	{"x-max-length", rangeProblem(math.MaxInt64)},
	{"x-max-length-bytes", rangeProblem(math.MaxInt64)},
	{"x-max-in-memory-length", rangeProblem(math.MaxInt64)},
	{"x-max-in-memory-bytes", rangeProblem(math.MaxInt64)},
	{maxPriorityArgument, rangeProblem(math.MaxUint8)},
	{"x-overflow", overflowProblem},
	{"x-queue-mode", textProblem(queueModeProblem)},
	{"x-queue-version", integerProblem(queueVersionProblem)},
	{singleActiveArgument, typeProblem("bool")},
	{"x-queue-leader-locator", leaderLocatorProblem},
	{"x-quorum-initial-group-size", integerProblem(positiveProblem)},
}

func (s queueSpec) takenArguments() []string {
	if s.quorum {
		return quorumArguments
	}
	return classicArguments
}

// check gives RabbitMQ's verdict on a new queue.
func (s queueSpec) check(r resource) error {
	refuse := func(name, problem string) error { return invalid("invalid arg '%s' for %s: %s", name, r, problem) }
	if problem := textProblem(queueTypeProblem)(s.args.Get(queueTypeArgument)); problem != "" {
		return refuse(queueTypeArgument, problem)
	}
	if s.queueType() == stream {
		return notImplemented("cannot declare %s: streams are not implemented", r)
	}
	for _, a := range argumentChecks {
		value := s.args.Get(a.name)
		if value == "" || !slices.Contains(s.takenArguments(), a.name) {
			continue
		}
		if problem := a.problem(value); problem != "" {
			return refuse(a.name, problem)
		}
		if a.name == deadLetterKeyArgument && s.args.Get(deadLetterExchangeArgument) == "" {
			return refuse(a.name, "routing_key_but_no_dlx_defined")
		}
	}
	for name := range s.args.All() {
		if slices.Contains(knownArguments, name) && !slices.Contains(s.takenArguments(), name) {
			return invalid("invalid arg '%s' for %s of queue type rabbit_%s_queue", name, r, s.queueType())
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
	if err != nil || spec.args == q.args {
		return err
	}
	return checkEquivalentArguments(r, spec.args, q.args, q.takenArguments()...)
}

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

func ttlProblem(n int64) string     { return boundsProblem(n, clock.MaxMilliseconds, "value_too_large") }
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

func (s queueSpec) checkQuorumFlags(r resource) error {
	switch {
	case !s.quorum:
		return nil
	case s.autoDelete:
		return invalid("invalid property 'auto-delete' for %s", r)
	case s.owner != nil:
		return invalid("invalid property 'exclusive-owner' for %s", r)
	case !s.durable:
		return invalid("invalid property 'non-durable' for %s", r)
	}
	return nil
}
