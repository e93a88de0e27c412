package bus

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/warren/warren/internal/match"
)

// longestName leaves room for the bus's prefixes in AMQP's 255 bytes.
const longestName = 200

func checkName(what, name string) error {
	if name == "" || len(name) > longestName {
		return invalid("the name of a %s must have 1 to %d bytes, not %d", what, longestName, len(name))
	}
	// RabbitMQ refuses the first, and takes line breaks out of a queue's name.
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return invalid("the name of a %s must be UTF-8 with no control character, not %q", what, name)
	}
	return nil
}

// checkPattern refuses on every transport what RabbitMQ 4.3 does, so that a test finds it.
func checkPattern(pattern string) error {
	hashes := 0
	for word := range strings.SplitSeq(pattern, ".") {
		if word == "#" {
			hashes++
		}
	}
	if hashes > 2 {
		return invalid("a pattern may have two #, and %q has %d", pattern, hashes)
	}
	return checkName("topic or method", pattern)
}

// checkKey is for the name that an event or a request is sent to.
func checkKey(key string) error {
	if key == "" || len(key) > longestName {
		return checkName("topic or method", key)
	}
	if match.HasWildcard(key) {
		return invalid("cannot send to the pattern %q", key)
	}
	return nil
}
