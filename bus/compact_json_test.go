package bus_test

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/internal/compact"
)

// requireParsedAsByJSON reports whether the body was parsed, and not left to encoding/json.
func requireParsedAsByJSON(t *testing.T, goType reflect.Type, body []byte) bool {
	parsed, unmarshalled, given := reflect.New(goType), reflect.New(goType), slices.Clone(body)
	if !compact.For(goType).ParseJSON(given, parsed.UnsafePointer()) {
		return false
	}
	require.Equal(t, body, given)
	clear(given) // the value must not share it
	require.NoError(t, json.Unmarshal(body, unmarshalled.Interface()), "%s\n%s", goType, body)
	require.True(t, reflect.DeepEqual(unmarshalled.Interface(), parsed.Interface()), "%s\n%s\n%#v", goType, body, parsed.Elem())
	return true
}

// damage replaces a few bytes by some that mean something in JSON.
func damage(random *rand.Rand, body []byte) []byte {
	start := random.IntN(len(body))
	end := min(start+random.IntN(3), len(body))
	const pieces = `|,|:|"|\|{|}|[|]|{}|[]|""|null|true|0|9|-|+|.|e|E|e+9|e-400|e+400|_| |=|\u00e9|\ud800|\n|\x41|\a|\/|\101|` + "\n|\xff|é"
	return slices.Concat(body[:start], []byte(pick(random, strings.Split(pieces, "|")...)), body[end:])
}

func TestJSONByAPlanIsThatOfEncodingJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	var written, leftToJSON, damagedParsed, damagedLeft int
	for range 4000 {
		generated := generateCompactType(random, random.IntN(4))
		if (bus.JSON{}).Check(generated) != nil {
			continue
		}
		codec := compact.For(generated)
		for i := 0; codec != nil && i < 4; i++ {
			sent := reflect.New(generated)
			randomise(random, sent.Elem(), 7)
			body, ok := codec.AppendJSON(nil, sent.UnsafePointer())
			if !ok {
				leftToJSON++
				continue
			}
			written++
			want, err := json.Marshal(sent.Interface())
			require.NoError(t, err, generated)
			require.Equal(t, string(want), string(body), generated)
			require.True(t, requireParsedAsByJSON(t, generated, body), "%s\n%s", generated, body)
			for range 8 {
				if requireParsedAsByJSON(t, generated, damage(random, body)) {
					damagedParsed++
				} else {
					damagedLeft++
				}
			}
		}
	}
	assert.Greater(t, min(written, damagedParsed, damagedLeft), 5000)
	assert.Greater(t, leftToJSON, 50)
}

type everyKind struct {
	Plain
	B bool             `json:"b,omitempty"`
	I int8             `json:"i,omitempty"`
	U uint16           `json:"u,omitempty"`
	F float32          `json:"f,omitempty"`
	D float64          `json:"d,omitempty"`
	S string           `json:"s,omitempty"`
	T time.Time        `json:"t,omitzero"`
	Y []byte           `json:"y,omitempty"`
	L Labels           `json:"l,omitempty"`
	M map[int8]*[]bool `json:"m,omitempty"`
	K map[string]Plain `json:"k,omitempty"`
	R [2]uint8         `json:"r"`
	N []everyKind      `json:"n,omitempty"`
}

func FuzzParseJSON(f *testing.F) {
	for _, seed := range []string{
		`{"A":1,"B":-2,"b":true,"i":-128,"u":65535,"f":1e-7,"d":-0.25,"s":"é\n","t":"2026-03-01T09:30:00.5+02:00"}`,
		`{"y":"dGVh","l":{"a":"b","a":""},"m":{"-1":[true],"2":null},"k":{"a":{"A":1},"a":{"B":2}},"r":[1,2],"n":[{},{"n":[]}]}`,
		`{"s":"\ud83d\ude00"}`, `{"s":"\u00e9\t\x41"}`, `{"i":128}`, `{"u":-0}`, `{"f":1e+39}`, `{"d":01}`, `{"r":[1,2,3]}`, `{"r":[1]}`, `{,"B":1}`, `{"B":1,"A":2}`, `{"a":1}`, `{}{}`, `null`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) { requireParsedAsByJSON(t, reflect.TypeFor[everyKind](), body) })
}

func TestJSONNestedTooDeepIsLeftToEncodingJSON(t *testing.T) {
	const depth = 20_000
	body := strings.Repeat(`{"Next":`, depth) + "null" + strings.Repeat("}", depth)
	assert.False(t, requireParsedAsByJSON(t, reflect.TypeFor[Tree](), []byte(body)))
}

func TestAHandlerGetsTheBodyThatMiddlewarePassesOn(t *testing.T) {
	replace := func(old, with string) []bus.Middleware {
		return []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
			e.Body = []byte(strings.Replace(string(e.Body), old, with, 1))
			return next(ctx, e)
		}}
	}
	contract(t, func(w *world) {
		b := w.openWith(bus.Options{PublishMiddleware: replace("tea", "rum"), HandleMiddleware: replace(`"ID":2,"items":["rum"]`, `"ID":9, "Items":[]`)})
		got := newInbox[basket](w)
		w.subscribe(b, "g", nil, baskets.Handler(got.put))
		for id := range 2 {
			require.NoError(w, baskets.Publish(w.Context(), b, basket{id + 1, []string{"tea"}}))
		}
		assert.Equal(w, []basket{{1, []string{"rum"}}, {9, []string{}}}, got.take(2))
	})
}

func TestMiddlewareMayKeepABody(t *testing.T) {
	contract(t, func(w *world) {
		var kept []string
		var bodies [][]byte
		b := w.openWith(bus.Options{PublishMiddleware: []bus.Middleware{func(ctx context.Context, e *bus.Event, next bus.Step) error {
			kept, bodies = append(kept, string(e.Body)), append(bodies, e.Body)
			return next(ctx, e)
		}}})
		w.publish(b, span(1, 20)...)
		require.Len(w, bodies, 20)
		for i, body := range bodies {
			assert.Equal(w, kept[i], string(body))
		}
	})
}
