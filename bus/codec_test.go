package bus_test

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"io"
	"math"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

type (
	secretive struct{ Name, secret string }
	base      struct{ ID int }
	tree      struct{ Children []*tree }
)

func TestJSONRefusesATypeThatWouldLoseData(t *testing.T) {
	for _, c := range []struct {
		value any
		cause string
	}{
		{secretive{secret: "s"}, "unexported field bus_test.secretive.secret"},
		{struct{ Deep map[string][]*secretive }{}, "secretive.secret"},
		{struct{ *base }{}, "unexported field"},
		{struct {
			base
			ID string
		}{}, "the same name"},
		{struct {
			time.Time
			Note string
		}{}, "embedded time.Time alone"},
		{struct {
			*time.Time
			Note string
		}{}, "embedded *time.Time alone"},
		{struct{ Err error }{}, "which error"},
		{struct{ R io.Reader }{}, "which io.Reader"},
		{struct{ C chan int }{}, "chan int"},
		{func() {}, "func()"},
		{map[base]int{}, "no keys of type"},
	} {
		assert.ErrorContains(t, bus.JSON{}.Check(reflect.TypeOf(c.value)), c.cause, "%T", c.value)
	}
}

func TestJSONAcceptsATypeThatArrivesWhole(t *testing.T) {
	for _, value := range []any{
		1, "", struct{}{}, tree{}, &base{}, struct{ base }{}, time.Time{}, json.RawMessage{}, map[string]any{}, map[netip.Addr][]byte{},
		struct {
			At   *time.Time
			Done chan int `json:"-"`
		}{},
	} {
		assert.NoError(t, bus.JSON{}.Check(reflect.TypeOf(value)), "%T", value)
	}
}

func TestARefusedTypeIsRefusedUpFrontEverywhere(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, topic, method := w.open(), bus.Topic[secretive]("s"), bus.Method[int, secretive]("s")
		_, subscribeErr := topic.Subscribe(b, "g", newInbox[secretive](w).put, nil)
		_, serveErr := method.Serve(b, func(context.Context, int) (s secretive, _ error) { return s, nil }, nil)
		_, callErr := method.Call(w.Context(), b, 1)
		for _, err := range []error{topic.Publish(w.Context(), b, secretive{}), subscribeErr, serveErr, callErr} {
			assert.ErrorIs(w, err, bus.ErrInvalid)
			assert.ErrorContains(w, err, "secretive.secret")
		}
		assert.ErrorIs(w, bus.Topic[float64]("f").Publish(w.Context(), b, math.NaN()), bus.ErrInvalid)
	})
}

type xmlCodec struct{}

func (xmlCodec) ContentType() string                    { return "application/xml" }
func (xmlCodec) Marshal(value any) ([]byte, error)      { return xml.Marshal(value) }
func (xmlCodec) Unmarshal(body []byte, value any) error { return xml.Unmarshal(body, value) }
func (xmlCodec) Check(reflect.Type) error               { return nil }

func TestTheCodecIsPluggableAndBytesPassItBy(t *testing.T) {
	contract(t, func(w *world) {
		b, typed, raw := w.openWith(bus.Options{Codec: xmlCodec{}}), newInbox[base](w), newInbox[[]byte](w)
		w.subscribe(b, "typed", nil, bus.Topic[base]("base").Handler(typed.put))
		w.subscribe(b, "raw", nil, bus.Topic[[]byte]("#").Handler(raw.put))
		require.NoError(w, bus.Topic[base]("base").Publish(w.Context(), b, base{7}))
		buffer := []byte{0, 0xff}
		require.NoError(w, bus.Topic[[]byte]("bytes").Publish(w.Context(), b, buffer))
		clear(buffer)
		assert.Equal(w, base{7}, typed.next())
		assert.Equal(w, [][]byte{[]byte("<base><ID>7</ID></base>"), {0, 0xff}}, raw.take(2))
	})
}

// messageCodec takes only what has its one method, as protobuf does.
type (
	messageCodec struct{ xmlCodec }
	message      interface{ isMessage() }
)

func (*base) isMessage() {}

func (c messageCodec) Marshal(value any) ([]byte, error) { return c.xmlCodec.Marshal(value.(message)) }

func (c messageCodec) Unmarshal(body []byte, value any) error {
	return c.xmlCodec.Unmarshal(body, value.(message))
}

func TestACodecGetsOnePointerAlsoForAPointerType(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, got := w.openWith(bus.Options{Codec: messageCodec{}}), newInbox[*base](w)
		w.subscribe(b, "g", nil, bus.Topic[*base]("base").Handler(got.put))
		require.NoError(w, bus.Topic[*base]("base").Publish(w.Context(), b, &base{7}))
		require.NoError(w, bus.Topic[base]("base").Publish(w.Context(), b, base{8}))
		assert.Equal(w, []*base{{7}, {8}}, got.take(2))
	})
}

func TestANilPointerArrivesAsNilInJSON(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b, got := w.open(), newInbox[*base](w)
		w.subscribe(b, "g", nil, bus.Topic[*base]("base").Handler(got.put))
		require.NoError(w, bus.Topic[*base]("base").Publish(w.Context(), b, nil))
		assert.Nil(w, got.next())
	})
}
