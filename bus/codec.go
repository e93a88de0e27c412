package bus

import (
	"fmt"
	"reflect"
)

// Codec turns values into bodies and back. It gets pointers to them: a *T for a
// Topic[T], and also for a Topic[*T].
type Codec interface {
	ContentType() string
	Marshal(value any) ([]byte, error)
	Unmarshal(body []byte, value any) error
	// Check returns an error if values of the type would not arrive whole. It is
	// called once for each type, before the first is published or subscribed to.
	Check(reflect.Type) error
}

func isRaw[T any]() bool {
	_, raw := any((*T)(nil)).(*[]byte)
	return raw
}

func checkType[T any](b *Bus) error {
	if isRaw[T]() {
		return nil
	}
	t := reflect.TypeFor[T]()
	verdict, known := b.checked.Load(t)
	if !known {
		if err := b.options.Codec.Check(t); err != nil {
			verdict = invalid("cannot encode %s: %v", t, err)
		}
		b.checked.Store(t, verdict)
	}
	err, _ := verdict.(error)
	return err
}

// isCodecsPointer reports whether a T is itself what the codec gets. JSON gets a
// pointer to it even so, which lets a nil one arrive as nil.
func isCodecsPointer[T any](b *Bus) bool {
	_, isJSON := b.options.Codec.(JSON)
	return !isJSON && reflect.TypeFor[T]().Kind() == reflect.Pointer
}

func encode[T any](b *Bus, value T) (body []byte, contentType string, err error) {
	if raw, ok := any(&value).(*[]byte); ok {
		return *raw, "", nil
	}
	if err := checkType[T](b); err != nil {
		return nil, "", err
	}
	escaping := value // so that a []byte need not move to the heap
	var pointer any = &escaping
	if isCodecsPointer[T](b) {
		pointer = escaping
	}
	if body, err = b.options.Codec.Marshal(pointer); err != nil {
		return nil, "", invalid("cannot encode %s: %v", reflect.TypeFor[T](), err)
	}
	return body, b.options.Codec.ContentType(), nil
}

func decode[T any](b *Bus, body []byte) (value T, err error) {
	if raw, ok := any(&value).(*[]byte); ok {
		*raw = body
		return value, nil
	}
	escaping := new(T)
	var pointer any = escaping
	if isCodecsPointer[T](b) {
		reflect.ValueOf(escaping).Elem().Set(reflect.New(reflect.TypeFor[T]().Elem()))
		pointer = *escaping
	}
	if err := b.options.Codec.Unmarshal(body, pointer); err != nil {
		return value, Permanent(fmt.Errorf("cannot decode %s: %w", reflect.TypeFor[T](), err))
	}
	return *escaping, nil
}
