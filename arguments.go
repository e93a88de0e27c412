package warren

import (
	"fmt"
	"maps"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
)

// Table is an AMQP field table: a message's headers, or the arguments of a
// declaration. An amqp.Table can be passed as it is.
//
// A value may be nil, a bool, an integer, a float, a string, a []byte, a
// [time.Time], a [Decimal], or a slice or string-keyed map of those, nested up
// to 64 deep. Values are normalised on the way in: int, uint and uint64 read
// back as int64, times as whole seconds, named types as the plain ones, other
// slices as []any and other maps as Table.
type Table = map[string]any

// Decimal is AMQP's decimal number: Value divided by ten to the power of Scale.
type Decimal = field.Decimal

// arguments merges an option struct's fields into its Args, which is the one
// form that the broker works with.
type arguments struct {
	owner resource
	given field.Table
	added Table
	err   error
}

func newArguments(owner resource, args Table) arguments {
	given, err := field.Encode(args)
	if err != nil {
		err = invalid("invalid arguments for %s: %v", owner, err)
	}
	return arguments{owner: owner, given: given, err: err}
}

// option sets the argument that an option stands for, unless the option is zero.
func option[T bool | string | int64](a *arguments, name, argument string, value T) {
	var zero T
	if value == zero || a.err != nil {
		return
	}
	given := a.given.Get(argument)
	if given == "" {
		if a.added == nil {
			a.added = Table{}
		}
		a.added[argument] = value
	} else if other := widen(given); other != any(value) {
		a.err = invalid("option %s for %s says %v, but Args[%q] says %v", name, a.owner, value, argument, other)
	}
}

func (a *arguments) count(name, argument string, value int) {
	if a.err == nil {
		a.err = checkNotNegative(name, value)
	}
	option(a, name, argument, int64(value))
}

func (a *arguments) duration(name, argument string, value time.Duration) {
	if a.err == nil {
		a.err = checkNotNegative(name, value)
	}
	if value > 0 {
		option(a, name, argument, clock.Milliseconds(value))
	}
}

func (a *arguments) table() (field.Table, error) {
	if a.err != nil || a.added == nil {
		return a.given, a.err
	}
	maps.Copy(a.added, a.given.Decode())
	merged := newArguments(a.owner, a.added)
	return merged.given, merged.err
}

// widen decodes a value, giving an integer of any width as an int64.
func widen(v field.Value) any {
	if n, ok := v.Int(); ok {
		return n
	}
	return v.Decode()
}

// checkEquivalent compares one part of a redeclaration with what exists.
func checkEquivalent[T comparable](r resource, name string, received, current T) error {
	if received == current {
		return nil
	}
	return inequivalent(r, name, fmt.Sprintf("'%v'", received), fmt.Sprintf("'%v'", current))
}

func checkEquivalentArguments(r resource, received, current field.Table, names ...string) error {
	for _, name := range names {
		a, b := received.Get(name), current.Get(name)
		switch {
		case a == b || a != "" && b != "" && term(a) == term(b): // a number or a string of another width
		case a == "" || b == "":
			return inequivalent(r, name, describeArgument(a), describeArgument(b))
		default:
			return inequivalent(r, name, "'"+bareTerm(a)+"'", "'"+bareTerm(b)+"'")
		}
	}
	return nil
}

func describeArgument(v field.Value) string {
	if v == "" {
		return "none"
	}
	return fmt.Sprintf("the value '%s' of type '%s'", bareTerm(v), v.Type())
}

func inequivalent(r resource, name, received, current string) error {
	return conflict("inequivalent arg '%s' for %s: received %s but current is %s", name, r, received, current)
}
