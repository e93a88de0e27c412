package bus_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

// Types with methods cannot be generated, so here is each way to have them. All
// write a number with a "#" before it.
type (
	WritesJSON    int
	WritesText    int
	ReadsJSON     int
	ReadsText     int
	BothJSON      int
	BothText      int
	BothOnPointer int
	Crossed       int
	TextString    string
	EmbedsValue   struct{ BothJSON }
	EmbedsPointer struct{ *BothJSON }
	EmbedsItself  struct {
		*EmbedsItself
		N int
	}
	NamedPointer *BothJSON
	Plain        struct{ A, B int }
)

func writeText[T ~int](n T) ([]byte, error) { return fmt.Appendf(nil, "#%d", int(n)), nil }
func writeJSON[T ~int](n T) ([]byte, error) { return fmt.Appendf(nil, `["#%d"]`, int(n)), nil }

func read[T ~int](text []byte, format string, n *T) error {
	var value int
	_, err := fmt.Sscanf(string(text), format, &value)
	*n = T(value)
	return err
}

func (n WritesJSON) MarshalJSON() ([]byte, error)     { return writeJSON(n) }
func (n WritesText) MarshalText() ([]byte, error)     { return writeText(n) }
func (n *ReadsJSON) UnmarshalJSON(b []byte) error     { return read(b, `["#%d"]`, n) }
func (n *ReadsText) UnmarshalText(b []byte) error     { return read(b, "#%d", n) }
func (n BothJSON) MarshalJSON() ([]byte, error)       { return writeJSON(n) }
func (n *BothJSON) UnmarshalJSON(b []byte) error      { return read(b, `["#%d"]`, n) }
func (n BothText) MarshalText() ([]byte, error)       { return writeText(n) }
func (n *BothText) UnmarshalText(b []byte) error      { return read(b, "#%d", n) }
func (n *BothOnPointer) MarshalText() ([]byte, error) { return writeText(*n) }
func (n *BothOnPointer) UnmarshalText(b []byte) error { return read(b, "#%d", n) }
func (n Crossed) MarshalJSON() ([]byte, error)        { return writeJSON(n) }
func (n *Crossed) UnmarshalText(b []byte) error       { return read(b, "#%d", n) }
func (s TextString) MarshalText() ([]byte, error)     { return []byte("#" + s), nil }

func (s *TextString) UnmarshalText(b []byte) error {
	text, found := strings.CutPrefix(string(b), "#")
	if !found {
		return errBoom
	}
	*s = TextString(text)
	return nil
}

func typesOf(values ...any) (types []reflect.Type) {
	for _, value := range values {
		types = append(types, reflect.TypeOf(value))
	}
	return types
}

var (
	ordinaryTypes = typesOf(0, uint8(0), uintptr(0), "", true, 1.5, time.Time{}, netip.Addr{}, Plain{}, struct{}{}, BothJSON(0), BothText(0))
	trickyTypes   = typesOf(
		WritesJSON(0), WritesText(0), ReadsJSON(0), ReadsText(0), BothOnPointer(0), Crossed(0), TextString(""), EmbedsValue{},
		EmbedsPointer{}, EmbedsItself{}, NamedPointer(nil), struct{ BothText }{}, complex(0, 0), make(chan int), func() {}, secretive{},
	)
	tags = []string{"", "", "", "", "A", "B", "F0", "-,", "a b", "it's", ",omitempty", ",string"}
)

func generateType(random *rand.Rand, depth int) reflect.Type {
	switch choice := random.IntN(8); {
	case depth == 0 && choice < 2:
		return trickyTypes[random.IntN(len(trickyTypes))]
	case depth == 0 || choice == 0:
		return ordinaryTypes[random.IntN(len(ordinaryTypes))]
	case choice == 1:
		return reflect.PointerTo(generateType(random, depth-1))
	case choice == 2:
		return reflect.SliceOf(generateType(random, depth-1))
	case choice == 3:
		return reflect.ArrayOf(1, generateType(random, depth-1))
	case choice == 4:
		key := generateType(random, 0)
		if !key.Comparable() {
			key = reflect.TypeFor[string]()
		}
		return reflect.MapOf(key, generateType(random, depth-1))
	}
	var fields []reflect.StructField
	for i := range 1 + random.IntN(3) {
		tag := reflect.StructTag("json:" + strconv.Quote(tags[random.IntN(len(tags))]))
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: generateType(random, depth-1), Tag: tag})
	}
	if random.IntN(4) == 0 {
		fields = append(fields, reflect.StructField{Name: "Plain", Type: reflect.TypeFor[Plain](), Anonymous: true})
	}
	return reflect.StructOf(fields)
}

// fill leaves nothing zero that could be lost, down to a depth that ends recursive types.
func fill(v reflect.Value, next *int, depth int) {
	*next++
	switch t := v.Type(); {
	case depth == 0:
	case t == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(int64(*next), 0).UTC()))
	case t == reflect.TypeFor[netip.Addr]():
		v.Set(reflect.ValueOf(netip.AddrFrom4([4]byte{10, 0, 0, byte(*next)})))
	case t == reflect.TypeFor[secretive]():
		v.Set(reflect.ValueOf(secretive{"name", "secret"}))
	case v.CanInt(), v.CanUint(), v.CanFloat():
		v.Set(reflect.ValueOf(1 + *next%100).Convert(t))
	case t.Kind() == reflect.String:
		v.SetString(strconv.Itoa(*next))
	case t.Kind() == reflect.Bool:
		v.SetBool(true)
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		fill(v.Elem(), next, depth-1)
	case t.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		fill(v.Index(0), next, depth-1)
	case t.Kind() == reflect.Array && t.Len() > 0:
		fill(v.Index(0), next, depth-1)
	case t.Kind() == reflect.Map:
		key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		fill(key, next, depth-1)
		fill(value, next, depth-1)
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(key, value)
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			fill(v.Field(i), next, depth-1)
		}
	}
}

func comesBack(t reflect.Type) (same bool) {
	defer func() { _ = recover() }()
	sent, received := reflect.New(t), reflect.New(t)
	fill(sent.Elem(), new(int), 12)
	body, err := json.Marshal(sent.Interface())
	return err == nil && json.Unmarshal(body, received.Interface()) == nil && reflect.DeepEqual(sent.Interface(), received.Interface())
}

func TestJSONAcceptsNoGeneratedTypeThatFailsToComeBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var accepted, refused, refusedNeedlessly int
	for range 20_000 {
		generated := generateType(random, random.IntN(4))
		err := bus.JSON{}.Check(generated)
		switch {
		case err == nil:
			require.True(t, comesBack(generated), "%s", generated)
			accepted++
		case comesBack(generated):
			refusedNeedlessly++
		default:
			refused++
		}
	}
	assert.Greater(t, min(accepted, refused), 4000)
	assert.Less(t, refusedNeedlessly, refused/50)
}
