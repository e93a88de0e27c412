package bus_test

import (
	"context"
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/warrentest"
)

type (
	Tree struct {
		Name     string
		Children []Tree `json:",omitempty"`
		Next     *Tree
	}
	hidden       struct{ Shown string }
	EmbedsHidden struct {
		hidden
		Skipped int `json:"-"`
		_       int
	}
	EmbedsPlainPointer struct{ *Plain }
	OddIsZero          int
	Octet              uint8
	Labels             map[string]string
)

func (n OddIsZero) IsZero() bool { return n%2 == 1 }

var (
	// compactLeaves are for the generator, beside its own.
	compactLeaves = typesOf(
		int8(0), int16(0), int32(0), uint64(0), float32(0), 1.5, "", "", time.Time{}, []byte{}, []Octet{}, [2]byte{}, [0]int{}, Labels{}, map[int8]bool{},
		[]any{}, json.Number(""), json.RawMessage{}, Tree{}, EmbedsHidden{}, EmbedsPlainPointer{}, OddIsZero(0),
	)
	compactTags = []string{"", "", "", "-", "<&>", ",omitempty", ",omitempty", ",omitzero", ",omitempty,omitzero"}
)

// generateCompactType mixes generateType's types with those that a compact form treats specially.
func generateCompactType(random *rand.Rand, depth int) reflect.Type {
	switch choice := random.IntN(9); {
	case choice == 0:
		return generateType(random, depth)
	case depth == 0:
		return pick(random, compactLeaves...)
	case choice == 1:
		return reflect.PointerTo(generateCompactType(random, depth-1))
	case choice == 2:
		return reflect.SliceOf(generateCompactType(random, depth-1))
	case choice == 3:
		return reflect.ArrayOf(2, generateCompactType(random, depth-1))
	case choice == 4:
		return reflect.MapOf(pick(random, typesOf("", int16(0), Octet(0))...), generateCompactType(random, depth-1))
	}
	var fields []reflect.StructField
	for i := range 1 + random.IntN(3) {
		tag := reflect.StructTag("json:" + strconv.Quote(pick(random, compactTags...)))
		fields = append(fields, reflect.StructField{Name: "F" + strconv.Itoa(i), Type: generateCompactType(random, depth-1), Tag: tag})
	}
	return reflect.StructOf(fields)
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomise favours the values that JSON treats specially.
func randomise(random *rand.Rand, v reflect.Value, depth int) {
	rare := random.IntN(25) == 0
	switch t := v.Type(); {
	case depth == 0 || random.IntN(6) == 0 || !v.CanSet() && (t.Kind() != reflect.Struct || t == reflect.TypeFor[time.Time]()):
	case t == reflect.TypeFor[time.Time]():
		at := pick(random, time.Now(), time.Unix(random.Int64N(1<<35), random.Int64N(1e9)), time.Time{}, time.Date(0, 1, 1, 1, 0, 0, 0, time.UTC), time.Date(9999, 12, 31, 23, 0, 0, 0, time.UTC))
		_, local := at.Local().Zone()
		offset := pick(random, 0, local, 2*3600, -(5*3600 + 1800))
		if rare {
			offset = pick(random, 61, -1, 24*3600, -24*3600)
		}
		v.Set(reflect.ValueOf(pick(random, at, at.In(time.FixedZone("X", offset)))))
	case v.CanInt():
		v.SetInt(int64(random.Uint64()) >> random.IntN(64))
	case v.CanUint():
		v.SetUint(random.Uint64() >> random.IntN(64))
	case v.CanFloat() && rare:
		v.SetFloat(pick(random, math.NaN(), math.Inf(-1), math.Copysign(0, -1)))
	case v.CanFloat():
		v.SetFloat(pick(random, 0.1, -1e21, 1e-7, math.SmallestNonzeroFloat64, random.NormFloat64(), float64(math.Float32frombits(random.Uint32()))))
	case t.Kind() == reflect.String && rare:
		v.SetString(pick(random, "\xff", "a\xed\xa0\x80"))
	case t.Kind() == reflect.String:
		v.SetString(strings.Repeat(pick(random, "a", "\x00<", "é\u2028", "\ufffd😀", `"\`, "12"), pick(random, 1, 2, 50, 300)))
	case t.Kind() == reflect.Bool:
		v.SetBool(true)
	case t.Kind() == reflect.Interface && rare:
		v.Set(reflect.ValueOf(7))
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		randomise(random, v.Elem(), depth-1)
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		if t.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(t, random.IntN(3), 3))
		}
		for i := range v.Len() {
			randomise(random, v.Index(i), depth-1)
		}
	case t.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(t))
		for range random.IntN(3) {
			key, value := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			randomise(random, key, depth)
			randomise(random, value, depth-1)
			v.SetMapIndex(key, value)
		}
	case t.Kind() == reflect.Struct:
		for i := range t.NumField() {
			randomise(random, v.Field(i), depth-1)
		}
	}
}

func TestTheCompactFormCannotBeToldFromJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var formed, leftToJSON int
	for range 6000 {
		generated := generateCompactType(random, random.IntN(4))
		if (bus.JSON{}).Check(generated) != nil {
			continue
		}
		codec := compact.For(generated)
		for i := 0; codec != nil && i < 5; i++ {
			sent, viaJSON, viaForm := reflect.New(generated), reflect.New(generated), reflect.New(generated)
			randomise(random, sent.Elem(), 7)
			form, ok := codec.Append(nil, sent.UnsafePointer(), math.MaxInt)
			if !ok {
				leftToJSON++
				continue
			}
			formed++
			body, err := json.Marshal(sent.Interface())
			require.NoError(t, err, generated)
			require.NoError(t, json.Unmarshal(body, viaJSON.Interface()), generated)
			codec.Read(string(form), viaForm.UnsafePointer())
			require.True(t, reflect.DeepEqual(viaJSON.Interface(), viaForm.Interface()), "%s\n%s\n%#v", generated, body, viaForm.Elem())
			require.Equal(t, string(body), string(compact.JSON(string(form))), generated)
			_, fits := codec.Append(nil, sent.UnsafePointer(), len(body)-1)
			require.False(t, fits, "%s: %s is over the limit", generated, body)
		}
	}
	assert.Greater(t, formed, 10_000)
	assert.Greater(t, leftToJSON, 300)
}

type basket struct {
	ID    int
	Items []string `json:"items"`
}

const (
	baskets    = bus.Topic[basket]("basket")
	basketJSON = `{"ID":1,"items":["tea"]}`
)

func TestAllButAHandlerOfTheSameTypeSeeJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := warrentest.New(t)
		w := newWorld(t, true, func() bus.Transport { return bus.Embedded(s.Broker) }, nil)
		b, seen := w.open(), newInbox[string](w)
		see := func(_ context.Context, body []byte) error { return seen.put(w.Context(), string(body)) }
		w.subscribe(b, "bytes", nil, bus.Topic[[]byte](baskets).Handler(see))
		w.subscribe(b, "other", nil, bus.Topic[json.RawMessage](baskets).Handler(func(ctx context.Context, m json.RawMessage) error { return see(ctx, m) }))
		w.subscribe(b, "parks", nil, baskets.Handler(func(ctx context.Context, value basket) error {
			value.Items[0] = "changed"
			return bus.Permanent(&bus.RemoteError{Text: string(eventOf(ctx).Body)})
		}))
		w.subscribe(b, "middleware", &bus.SubscribeOptions{Middleware: []bus.Middleware{
			func(ctx context.Context, e *bus.Event, _ bus.Step) error { return see(ctx, e.Body) },
		}}, baskets.Handler(ignore))
		narrow := newInbox[struct{ ID float64 }](w)
		w.subscribe(b, "narrow", nil, bus.Topic[struct{ ID float64 }](baskets).Handler(narrow.put))
		require.NoError(w, b.DeclareGroup(w.Context(), "idle", string(baskets)))

		sent := basket{1, []string{"tea"}}
		require.NoError(w, baskets.PublishWith(w.Context(), b, sent, &bus.PublishOptions{Delay: time.Second}))
		sent.Items[0] = "reused"
		assert.Equal(w, []string{basketJSON, basketJSON, basketJSON}, seen.take(3))
		assert.Equal(w, 1.0, narrow.next().ID)
		w.awaitLog("event parked")
		parked := w.parked(b, "parks")
		assert.Equal(w, []string{basketJSON}, bodies(parked))
		assert.Contains(w, parked[0].Error, basketJSON)

		synctest.Wait() // the delayed event reaches the groups one by one
		q, err := s.Broker.Queue("bus.group.idle")
		require.NoError(w, err)
		peeked, err := q.Peek(1)
		require.NoError(w, err)
		assert.Equal(w, basketJSON, peeked[0].BodyString())
		connection, err := amqp.DialConfig("amqp://warren", amqp.Config{Dial: s.Dial})
		require.NoError(w, err)
		defer connection.Close()
		ch, err := connection.Channel()
		require.NoError(w, err)
		d, _, err := ch.Get(q.Name(), true)
		require.NoError(w, err)
		assert.Equal(w, "application/json "+basketJSON, d.ContentType+" "+string(d.Body))
	})
}

func TestAValueIsRefusedIfItsJSONWouldBe(t *testing.T) {
	embedded(t, warren.Options{MaxBodySize: 1000}, func(w *world, _ *warren.Broker) {
		b := w.open()
		assert.ErrorIs(w, words.Publish(w.Context(), b, strings.Repeat("<", 200)), bus.ErrInvalid)
		assert.NoError(w, words.Publish(w.Context(), b, strings.Repeat("a", 900)))
		loop := &Tree{}
		loop.Next = loop
		assert.ErrorContains(w, bus.Topic[*Tree]("tree").Publish(w.Context(), b, loop), "cycle")
	})
}
