package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/warren/warren"
)

// Decode reads one JSON object, and words a wrong type for whoever wrote it.
func Decode[T any](data []byte, into *T) error {
	err := json.Unmarshal(data, into)
	var mismatch *json.UnmarshalTypeError
	if !errors.As(err, &mismatch) {
		return err
	}
	wanted := "an object"
	switch mismatch.Type.Kind() {
	case reflect.String:
		wanted = "a string"
	case reflect.Bool:
		wanted = "true or false"
	case reflect.Int, reflect.Int64, reflect.Uint8:
		wanted = "a whole number in range"
	case reflect.Slice:
		wanted = "a list"
	}
	if mismatch.Field == "" {
		return fmt.Errorf("expected %s, not a JSON %s", wanted, mismatch.Value)
	}
	field := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:] // the path has Go's names in it
	return fmt.Errorf("%q must be %s, not a JSON %s", field, wanted, mismatch.Value)
}

// Bool may also be written as a string, as RabbitMQ's own tools do.
type Bool bool

// UnmarshalJSON implements [json.Unmarshaler].
func (b *Bool) UnmarshalJSON(data []byte) error {
	if s := string(data); s == `"true"` || s == `"false"` {
		data = data[1 : len(data)-1]
	}
	return json.Unmarshal(data, (*bool)(b))
}

// Tags are a list or, before RabbitMQ 3.9, one string with commas.
type Tags []string

// UnmarshalJSON implements [json.Unmarshaler].
func (t *Tags) UnmarshalJSON(data []byte) error {
	var joined string
	if json.Unmarshal(data, &joined) != nil {
		return json.Unmarshal(data, (*[]string)(t))
	}
	*t = strings.FieldsFunc(joined, func(r rune) bool { return r == ',' || r == ' ' })
	return nil
}

// Table is a [warren.Table] in JSON, where a whole number is an int64.
type Table map[string]any

// UnmarshalJSON implements [json.Unmarshaler].
func (t *Table) UnmarshalJSON(data []byte) error {
	if string(data) == "[]" { // how Erlang writes an empty one
		*t = Table{}
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var table warren.Table
	err := decoder.Decode(&table)
	*t = convert(table, fromJSON).(warren.Table)
	return err
}

// MarshalJSON implements [json.Marshaler].
func (t Table) MarshalJSON() ([]byte, error) {
	if len(t) == 0 {
		return []byte("{}"), nil
	}
	return json.Marshal(convert(warren.Table(t), toJSON))
}

// convert copies a value, passing each scalar in it through f.
func convert(value any, f func(any) any) any {
	switch v := value.(type) {
	case warren.Table:
		table := make(warren.Table, len(v))
		for name, item := range v {
			table[name] = convert(item, f)
		}
		return table
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = convert(item, f)
		}
		return items
	}
	return f(value)
}

func fromJSON(value any) any {
	number, ok := value.(json.Number)
	if !ok {
		return value
	}
	if n, err := number.Int64(); err == nil {
		return n
	}
	f, _ := number.Float64() // infinite if it is out of range
	return f
}

func toJSON(value any) any {
	switch v := value.(type) {
	case []byte:
		return string(v)
	case time.Time:
		return v.Unix()
	case warren.Decimal:
		return float64(v.Value) / math.Pow10(int(v.Scale))
	case float32:
		return toJSON(float64(v))
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
		if v == math.Trunc(v) && math.Abs(v) < 1e21 { // or it would read back as an integer
			return json.Number(fmt.Sprintf("%.1f", v))
		}
	}
	return value
}
