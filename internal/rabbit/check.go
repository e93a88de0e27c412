package rabbit

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
)

// A Check returns what is wrong with a value, in RabbitMQ's words, or "".
type Check func(field.Value) string

// The checks that several arguments share.
var (
	Anything    = Check(func(field.Value) string { return "" })
	Integer     = integer(func(int64) string { return "" })
	NotNegative = Between(0, math.MaxInt64)
	Positive    = integer(positiveProblem)
	TTL         = integer(ttlProblem)
	Expiry      = integer(func(n int64) string { return cmp.Or(positiveProblem(n), ttlProblem(n)) })

	// Name takes the name of an exchange, or a routing key.
	Name = Text(func(name string) string {
		if len(name) > math.MaxUint8 {
			return "longer than 255 bytes"
		}
		return ""
	})

	// Age takes what [ParseAge] does.
	Age = Text(func(text string) string {
		if _, ok := ParseAge(text); !ok {
			return "invalid_max_age"
		}
		return ""
	})
)

// OfType takes any value of one field type.
func OfType(wanted string) Check {
	return func(v field.Value) string {
		if v.Type() != wanted {
			return "{unacceptable_type," + v.Type() + "}"
		}
		return ""
	}
}

// Text takes a string in which problem finds nothing wrong.
func Text(problem func(string) string) Check {
	return func(v field.Value) string {
		text, _ := v.Text()
		return cmp.Or(OfType("longstr")(v), problem(text))
	}
}

// OneOf takes one of some strings, and calls any other string problem.
func OneOf(problem string, choices ...string) Check {
	return Text(func(choice string) string {
		if slices.Contains(choices, choice) {
			return ""
		}
		return problem
	})
}

// Supported is [OneOf] for a problem that quotes the string.
func Supported(what string, choices ...string) Check {
	return Text(func(choice string) string {
		if slices.Contains(choices, choice) {
			return ""
		}
		return unsupported(what, choice)
	})
}

func unsupported(what, value string) string { return `"unsupported ` + what + ` '` + value + `'"` }

// QueueVersion takes the versions of a classic queue's storage from oldest on.
func QueueVersion(oldest int64) Check {
	return integer(func(n int64) string {
		if oldest <= n && n <= 2 {
			return ""
		}
		return cmp.Or(boundsProblem(n, math.MaxInt64, ""), unsupported("queue version", strconv.FormatInt(n, 10)))
	})
}

// Between takes the integers from least, which is not negative, to most.
func Between(least, most int64) Check {
	return integer(func(n int64) string {
		if 0 <= n && n < least {
			return fmt.Sprintf("{value_too_small,%d}", n)
		}
		return boundsProblem(n, most, "max_value_exceeded")
	})
}

func integer(problem func(int64) string) Check {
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

func ttlProblem(n int64) string { return boundsProblem(n, clock.MaxMilliseconds, "value_too_large") }

func positiveProblem(n int64) string {
	if n == 0 {
		return "{value_zero,0}"
	}
	return boundsProblem(n, math.MaxInt64, "")
}

const day = 24 * time.Hour

var ageUnits = map[byte]time.Duration{'Y': 365 * day, 'M': 30 * day, 'D': day, 'h': time.Hour, 'm': time.Minute, 's': time.Second}

// ParseAge reads an age such as "7D": a positive number, and one of the units Y,
// M, D, h, m and s. An age too long for a Duration gives the longest that fits.
func ParseAge(text string) (age time.Duration, ok bool) {
	if text == "" {
		return 0, false
	}
	unit := ageUnits[text[len(text)-1]]
	count, _ := strconv.ParseUint(text[:len(text)-1], 10, 64) // 0 if it is malformed
	if unit == 0 || count == 0 {
		return 0, false
	}
	return time.Duration(min(count, uint64(math.MaxInt64/unit))) * unit, true
}
