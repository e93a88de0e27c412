package warren

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/queuetype"
	"github.com/warren/warren/internal/rabbit"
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

func (a *arguments) text(of *queuetype.Argument, value string) { option(a, of.Option, of.Name, value) }

func (a *arguments) count(of *queuetype.Argument, value int) {
	a.err = cmp.Or(a.err, checkNotNegative(of.Option, value))
	option(a, of.Option, of.Name, int64(value))
}

func (a *arguments) duration(of *queuetype.Argument, value time.Duration) {
	a.err = cmp.Or(a.err, checkNotNegative(of.Option, value))
	if value > 0 {
		option(a, of.Option, of.Name, clock.Milliseconds(value))
	}
}

// age is duration for an argument that RabbitMQ writes with a unit, as in "90s".
func (a *arguments) age(of *queuetype.Argument, value time.Duration) {
	a.err = cmp.Or(a.err, checkNotNegative(of.Option, value))
	if value > 0 {
		a.text(of, fmt.Sprintf("%ds", (value-1)/time.Second+1))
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
	return conflict("%s", rabbit.Inequivalent(r, name, received, current))
}

func checkEquivalentArguments(r resource, received, current field.Table, names ...string) error {
	if text := rabbit.InequivalentArguments(r, received, current, names); text != "" {
		return conflict("%s", text)
	}
	return nil
}

// asInvalid makes an [ErrInvalid] of a verdict of queuetype, unless that is nil.
func asInvalid(verdict error) error {
	if verdict == nil {
		return nil
	}
	return invalid("%v", verdict)
}
