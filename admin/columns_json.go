package admin

import (
	"bytes"
	"encoding/json"
	"iter"
)

// Fields are picked from the text that json.Marshal has just written, which is valid and
// has no spaces. Decoding it again would take three times as long as writing it.

// asJSON returns a value as the client would read it.
func asJSON(value any) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil { // all that the API answers with can be written
		return json.RawMessage("null")
	}
	return text
}

// member is a field of an object, or an item of an array.
type member struct {
	label []byte // the quoted name and its colon, or nil in an array
	value json.RawMessage
}

func (m member) name() []byte {
	quoted := m.label[:len(m.label)-1]
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var name string
	_ = json.Unmarshal(quoted, &name) // it is valid
	return []byte(name)
}

// members yields those of an object or an array.
func members(text json.RawMessage) iter.Seq[member] {
	return func(yield func(member) bool) {
		var m member
		depth, start := 0, 1
		for i := 1; i < len(text); i++ {
			switch c := text[i]; {
			case c == '"':
				i = endOfString(text, i)
			case c == '{' || c == '[':
				depth++
			case depth > 0 && (c == '}' || c == ']'):
				depth--
			case depth == 0 && c == ':':
				m.label, start = text[start:i+1], i+1
			case depth == 0 && (c == ',' || i == len(text)-1) && i > start:
				m.value, start = text[start:i], i+1
				if !yield(m) {
					return
				}
			}
		}
	}
}

// endOfString returns the index of the quote that closes the one at start.
func endOfString(text []byte, start int) int {
	i := start + 1
	for ; text[i] != '"'; i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i
}

// fieldOf returns nil unless text is an object that has the field.
func fieldOf(text json.RawMessage, name string) json.RawMessage {
	if len(text) > 0 && text[0] == '{' {
		for m := range members(text) {
			if string(m.name()) == name {
				return m.value
			}
		}
	}
	return nil
}
