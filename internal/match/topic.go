// Package match has the rules by which RabbitMQ compares a message with a
// binding: topic patterns, header conditions and hashes. It keeps no state.
package match

import (
	"encoding/binary"
	"math/bits"
	"strings"
)

// The wildcards of a topic pattern. Each counts only as a whole word.
const (
	OneWord  = "*"
	AnyWords = "#"
)

// Words is what is left to read of a topic key or pattern.
type Words struct {
	rest string
	more bool
}

// WordsOf returns the words of key. The empty key has none, but "a..b" has three.
func WordsOf(key string) Words { return Words{key, key != ""} }

// More reports whether a word is left.
func (w Words) More() bool { return w.more }

// Cut returns the next word, and those after it.
func (w Words) Cut() (string, Words) {
	// Words are too short to repay strings.IndexByte's set-up, so this looks at
	// eight bytes at once. The lowest bit that is set in found marks the first dot.
	const ones, dots, highBits = 0x0101010101010101, 0x2e2e2e2e2e2e2e2e, 0x8080808080808080
	s, i := w.rest, 0
	for ; i+8 <= len(s); i += 8 {
		x := binary.LittleEndian.Uint64([]byte(s[i:i+8])) ^ dots
		if found := (x - ones) &^ x & highBits; found != 0 {
			i += bits.TrailingZeros64(found) / 8
			return s[:i], Words{s[i+1:], true}
		}
	}
	for ; i < len(s); i++ {
		if s[i] == '.' {
			return s[:i], Words{s[i+1:], true}
		}
	}
	return s, Words{}
}

// Topic reports whether key matches pattern. It takes at most as many steps as
// the product of their numbers of words.
func Topic(pattern, key string) bool {
	want, have := WordsOf(pattern), WordsOf(key)
	var afterHash, untaken Words // where to go on if the last # is to take another word
	for want.More() || have.More() {
		wanted, wantNext := want.Cut()
		word, haveNext := have.Cut()
		switch {
		case wanted == AnyWords:
			want, afterHash, untaken = wantNext, wantNext, have
		case want.More() && have.More() && (wanted == OneWord || wanted == word):
			want, have = wantNext, haveNext
		case untaken.More():
			_, untaken = untaken.Cut()
			want, have = afterHash, untaken
		default:
			return false
		}
	}
	return true
}

// HasWildcard reports whether pattern can match any key but itself.
func HasWildcard(pattern string) bool {
	if strings.IndexByte(pattern, '*') < 0 && strings.IndexByte(pattern, '#') < 0 {
		return false
	}
	for word := range strings.SplitSeq(pattern, ".") {
		if word == OneWord || word == AnyWords {
			return true
		}
	}
	return false
}
