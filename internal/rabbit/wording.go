package rabbit

import (
	"fmt"

	"github.com/warren/warren/internal/field"
)

// Shutdown is what the clients of a broker that stops are told.
const Shutdown = "broker forced connection closure with reason 'shutdown'"

// Inequivalent words a flag or a type that differs in a redeclaration.
func Inequivalent[T comparable](of fmt.Stringer, name string, received, current T) string {
	return inequivalent(of, name, fmt.Sprintf("'%v'", received), fmt.Sprintf("'%v'", current))
}

// InequivalentArguments words the first of the named arguments that differs in a
// redeclaration. It returns "" if none does.
func InequivalentArguments(of fmt.Stringer, received, current field.Table, names []string) string {
	for _, name := range names {
		a, b := received.Get(name), current.Get(name)
		switch {
		case a == b || a != "" && b != "" && Term(a) == Term(b): // a number or a string of another width
		case a == "" || b == "":
			return inequivalent(of, name, describeArgument(a), describeArgument(b))
		default:
			return inequivalent(of, name, describeValue(a), describeValue(b))
		}
	}
	return ""
}

func describeValue(v field.Value) string {
	if v.Type() == "void" {
		return "none"
	}
	return "'" + bareTerm(v) + "'"
}

func describeArgument(v field.Value) string {
	if v == "" {
		return "none"
	}
	return fmt.Sprintf("the value '%s' of type '%s'", bareTerm(v), v.Type())
}

func inequivalent(of fmt.Stringer, name, received, current string) string {
	return fmt.Sprintf("inequivalent arg '%s' for %s: received %s but current is %s", name, of, received, current)
}

// InvalidArgument words an argument that failed its [Check].
func InvalidArgument(of fmt.Stringer, name, problem string) string {
	return fmt.Sprintf("invalid arg '%s' for %s: %s", name, of, problem)
}

// ForeignArgument words an argument that belongs to another type of queue.
func ForeignArgument(of fmt.Stringer, name, queueType string) string {
	return fmt.Sprintf("invalid arg '%s' for %s of queue type rabbit_%s_queue", name, of, queueType)
}

// Deprecated words the use of a feature that is denied by default. A reply has
// no room for the rest of RabbitMQ's text.
func Deprecated(feature string) string {
	return "Feature `" + feature + "` is deprecated.\nBy default, this feature is not permitted anymore."
}
