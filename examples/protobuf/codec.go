// Package protobuf is a [bus.Codec] for protocol buffers, to copy into a program. It is a
// module of its own, so that Warren does not require the protobuf runtime.
package protobuf

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/warren/warren/bus"
)

// Codec carries generated messages. A topic's type is the pointer to one.
type Codec struct{}

var _ bus.Codec = Codec{}

// ContentType implements [bus.Codec].
func (Codec) ContentType() string { return "application/protobuf" }

// Check implements [bus.Codec]. The bus passes the other methods only types that it has accepted.
func (Codec) Check(t reflect.Type) error {
	if t.Kind() != reflect.Pointer || !t.Implements(reflect.TypeFor[proto.Message]()) {
		return fmt.Errorf("%s is not a pointer to a protobuf message", t)
	}
	return nil
}

// Marshal implements [bus.Codec].
func (Codec) Marshal(value any) ([]byte, error) { return proto.Marshal(value.(proto.Message)) }

// Unmarshal implements [bus.Codec].
func (Codec) Unmarshal(body []byte, value any) error {
	return proto.Unmarshal(body, value.(proto.Message))
}
