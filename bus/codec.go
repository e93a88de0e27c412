package bus

import (
	"fmt"
	"reflect"
)

// Codec turns values into bodies and back. It gets pointers to them.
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

func encode[T any](b *Bus, value T) (body []byte, contentType string, err error) {
	if raw, ok := any(&value).(*[]byte); ok {
		return *raw, "", nil
	}
	if err := checkType[T](b); err != nil {
		return nil, "", err
	}
	escaping := value // so that a []byte need not move to the heap
	if body, err = b.options.Codec.Marshal(&escaping); err != nil {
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
	if err := b.options.Codec.Unmarshal(body, escaping); err != nil {
		return value, Permanent(fmt.Errorf("cannot decode %s: %w", reflect.TypeFor[T](), err))
	}
	return *escaping, nil
}
