package warren_test

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

var errNoPrefix = errors.New("a prefix is needed")

// byPrefix matches the bindings whose key the routing key starts with. It panics
// at the word "panic".
var byPrefix = warren.Router{
	Route: func(_ *warren.Exchange, keys []string, _ warren.Message, bindings []*warren.Binding) []*warren.Binding {
		panicIf(keys[0] == "panic")
		return slices.DeleteFunc(bindings, func(b *warren.Binding) bool { return !strings.HasPrefix(keys[0], b.Key()) })
	},
	CheckExchange: func(args warren.Table) error {
		panicIf(args["mode"] == "panic")
		if args["mode"] != nil {
			return errNoPrefix
		}
		return nil
	},
	CheckBinding: func(key string, _ warren.Table) error {
		panicIf(key == "panic")
		if key == "" {
			return errNoPrefix
		}
		return nil
	},
}

func panicIf(asked bool) {
	if asked {
		panic("as asked")
	}
}

func withRouter(r warren.Router) warren.Options {
	return warren.Options{ExchangeTypes: map[warren.ExchangeType]warren.Router{"x-own": r}}
}

func TestATypeOfOnesOwnRoutesToQueuesExchangesAndItsAlternate(t *testing.T) {
	w := workbench{openBroker(t, withRouter(byPrefix)), t}
	x := must(w.DeclareExchange("x", "x-own", &warren.ExchangeOptions{AlternateExchange: "amq.fanout"}))
	w.bound("rest", must(w.Exchange("amq.fanout")), "")
	short := w.bound("short", x, "a", "ab")
	next := w.exchange("next", warren.Direct)
	w.bound("far", next, "abc")
	assert.Nil(t, must(next.Bind(x, "ab", nil)).Queue())

	assert.Equal(t, []string{"far", "short"}, routedNames(x, "abc", nil))
	assert.Equal(t, []string{"rest"}, routedNames(x, "b", nil))
	require.NoError(t, x.Publish(t.Context(), "abc", text("once")))
	assert.Equal(t, []string{"once"}, takeAll(t, short))
	must(short.Delete(nil))
	assert.Equal(t, []string{"rest"}, routedNames(x, "a", nil))

	assertFails(t, failureOf(newBroker(t).DeclareExchange("x", "x-own", nil)), warren.ErrInvalid, "unknown exchange type 'x-own'")
}

func TestARouterMayKeepAndChangeWhatItIsGivenAndCallTheBroker(t *testing.T) {
	var w workbench
	var kept []warren.Message
	var keptKeys [][]string
	w = workbench{openBroker(t, withRouter(warren.Router{
		Route: func(x *warren.Exchange, keys []string, m warren.Message, bindings []*warren.Binding) []*warren.Binding {
			kept, keptKeys = append(kept, m), append(keptKeys, keys)
			m.Body[0] = '!'
			assert.Equal(t, warren.Table{"n": int32(1)}, bindings[0].Args())
			assert.NoError(t, w.bound("audit", x, "audit").Publish(t.Context(), text("seen")))
			first := bindings[0]
			clear(bindings)
			return []*warren.Binding{first}
		},
		CheckExchange: func(warren.Table) error { return failureOf(w.DeclareQueue("a", nil)) },
		CheckBinding:  func(string, warren.Table) error { return failureOf(w.DeclareQueue("audit", nil)) },
	})), t}
	x := w.exchange("x", "x-own")
	must(must(w.Queue("a")).Bind(x, "", warren.Table{"n": int32(1)}))
	for _, id := range []string{"first", "other"} {
		m := warren.Message{Body: []byte(id), MessageID: id, Headers: warren.Table{"BCC": []string{id}}}
		require.NoError(t, x.Publish(t.Context(), "key", m))
	}
	assert.Equal(t, []string{"first", "other"}, takeAll(t, w.queue("a")))
	assert.Equal(t, []string{"seen", "seen"}, takeAll(t, w.queue("audit")))
	assert.Equal(t, [][]string{{"key", "first"}, {"key", "other"}}, keptKeys)
	assert.Equal(t, "first", kept[0].MessageID)
}

func TestARouterRefusesOrFailsOneDeclareOrBind(t *testing.T) {
	w := workbench{openBroker(t, withRouter(byPrefix)), t}
	x, q := w.exchange("x", "x-own"), w.queue("q")
	declare := func(mode string) error {
		return failureOf(w.DeclareExchange("y", "x-own", &warren.ExchangeOptions{Delayed: true, Args: warren.Table{"mode": mode}}))
	}
	for _, err := range []error{declare("odd"), failureOf(q.Bind(x, "", nil))} {
		assertFails(t, err, warren.ErrInvalid, "exchange '", "a prefix is needed")
		assert.ErrorIs(t, err, errNoPrefix)
	}
	assertFails(t, declare("panic"), warren.ErrRouter, "'x-own'", "'y'", "as asked")
	assertFails(t, failureOf(q.Bind(x, "panic", nil)), warren.ErrRouter, "'x-own'", "'x'", "as asked")
	assert.ErrorIs(t, failureOf(w.Exchange("y")), warren.ErrNotFound)
	assert.Empty(t, x.Bindings())
}

func TestDeadLettersAndDelayedMessagesThatMakeARouterPanicAreCountedAndLogged(t *testing.T) {
	var log bytes.Buffer
	options := withRouter(byPrefix)
	options.Logger = slog.New(slog.NewTextHandler(&log, nil))
	inVirtualTime(t, options, func(t *testing.T, w workbench) {
		x := must(w.DeclareExchange("x", "x-own", &warren.ExchangeOptions{Delayed: true}))
		q := w.bound("q", x, "p")
		work := must(w.DeclareQueue("work", &warren.QueueOptions{MessageTTL: time.Second, DeadLetterExchange: "x", DeadLetterRoutingKey: "panic"}))
		w.fill(work, 3)
		for _, key := range []string{"panic", "peace"} {
			require.NoError(t, x.Publish(t.Context(), key, warren.Message{Body: []byte(key), Delay: time.Minute}))
		}
		letPass(time.Minute)
		assert.Equal(t, []string{"peace"}, takeAll(t, q))
		assert.Equal(t, map[warren.Reason]uint64{warren.ReasonNoDeadLetterRoute: 3, warren.ReasonUnroutable: 1}, w.discards())
		assert.Equal(t, 2, strings.Count(log.String(), `panic="as asked"`), "one line in a second")
		assert.Contains(t, log.String(), "failures=4")
		assert.Contains(t, log.String(), "panicIf", "the stack")
	})
}

func TestAStoreOpensOnlyWithTheTypesThatItUses(t *testing.T) {
	for _, delayed := range []bool{false, true} {
		d := new(disk)
		options := withRouter(byPrefix)
		options.Store = d
		b := openBroker(t, options)
		x, q := must(b.DeclareExchange("x", "x-own", &warren.ExchangeOptions{Delayed: delayed})), must(b.DeclareQueue("q", durable))
		must(q.Bind(x, "a", nil))
		require.NoError(t, x.Publish(t.Context(), "a", persistent("kept")))
		require.NoError(t, b.Close())

		writes := d.writeCount()
		assertFails(t, failureOf(warren.Open(&warren.Options{Store: d})), warren.ErrStore, "exchange 'x'", "'x-own'", "Options.ExchangeTypes")
		assert.Equal(t, writes, d.writeCount())

		stricter := byPrefix
		stricter.CheckBinding = func(string, warren.Table) error { return errNoPrefix }
		options.ExchangeTypes["x-own"] = stricter
		b = openBroker(t, options)
		require.NoError(t, must(b.Exchange("x")).Publish(t.Context(), "ab", persistent("new")))
		assert.Equal(t, []string{"kept", "new"}, waitingIn(b, "q"))
	}
}

func TestDefinitionsCarryATypeOfOnesOwn(t *testing.T) {
	w := workbench{openBroker(t, withRouter(byPrefix)), t}
	w.bound("q", w.exchange("x", "x-own"), "a")
	var file strings.Builder
	require.NoError(t, definitions.Export(w.Broker, &file))

	b := openBroker(t, withRouter(byPrefix))
	must(definitions.Import(b, strings.NewReader(file.String()), nil))
	assert.Equal(t, []string{"q"}, routedNames(must(b.Exchange("x")), "ab", nil))

	refused := `{"exchanges": [{"name": "y", "vhost": "/", "type": "x-own", "arguments": {"mode": "odd"}}]}`
	assert.ErrorContains(t, failureOf(definitions.Import(b, strings.NewReader(refused), nil)), "a prefix is needed")
	assert.Contains(t, must(definitions.Import(newBroker(t), strings.NewReader(file.String()), nil)).Skipped[0], "x-own")
}

func TestBadExchangeTypesAreRefused(t *testing.T) {
	for kind, r := range map[warren.ExchangeType]warren.Router{"topic": byPrefix, "x-delayed-message": byPrefix, "": byPrefix, "x-idle": {}} {
		_, err := warren.Open(&warren.Options{ExchangeTypes: map[warren.ExchangeType]warren.Router{kind: r}})
		assertFails(t, err, warren.ErrInvalid, string(kind))
	}
}

func TestARouterThatFailsFailsOnlyThatPublish(t *testing.T) {
	options := withRouter(byPrefix)
	var foreign *warren.Binding
	options.ExchangeTypes["x-thief"] = warren.Router{Route: func(*warren.Exchange, []string, warren.Message, []*warren.Binding) []*warren.Binding {
		return []*warren.Binding{foreign}
	}}
	w := workbench{openBroker(t, options), t}
	front, x, thief := w.exchange("front", warren.Fanout), w.exchange("x", "x-own"), w.exchange("thief", "x-thief")
	near, far := w.bound("near", front, ""), w.bound("far", x, "p")
	foreign = must(x.Bind(front, "", nil))
	must(far.Bind(thief, "", nil))

	assertFails(t, front.Publish(t.Context(), "panic", warren.Message{Optional: true}), warren.ErrRouter, "'x-own'", "as asked")
	assertFails(t, thief.Publish(t.Context(), "", text("")), warren.ErrRouter, "'x-thief'", "not one of the exchange's")
	ch := must(must(w.Connect(nil)).Channel(nil))
	assert.ErrorIs(t, failureOf(ch.Publish(t.Context(), "front", "panic", text(""))), warren.ErrRouter)
	assert.Empty(t, front.Route("panic", nil))

	require.NoError(t, front.Publish(t.Context(), "peace", text("a")))
	assert.Equal(t, []string{"a", "a"}, append(takeAll(t, near), takeAll(t, far)...))
}

func TestARouterOfDeadLettersMayMakeMoreOfThem(t *testing.T) {
	var work *warren.Queue
	options := withRouter(warren.Router{Route: func(_ *warren.Exchange, _ []string, m warren.Message, bindings []*warren.Binding) []*warren.Binding {
		if len(m.Body) == 1 {
			assert.NoError(t, work.Publish(t.Context(), text(string(m.Body)+"'")))
			assert.NoError(t, get(t, work).Reject())
		}
		return bindings
	}})
	inVirtualTime(t, options, func(t *testing.T, w workbench) {
		x := must(w.DeclareExchange("x", "x-own", &warren.ExchangeOptions{Delayed: true}))
		dead := w.bound("dead", x, "")
		work = must(w.DeclareQueue("work", &warren.QueueOptions{DeadLetterExchange: "x"}))
		publish(t, work, "a")
		require.NoError(t, get(t, work).Reject())
		require.NoError(t, x.Publish(t.Context(), "", warren.Message{Body: []byte("b"), Delay: time.Second}))
		letPass(time.Second)
		assert.ElementsMatch(t, []string{"a", "a'", "b", "b'"}, takeAll(t, dead))
	})
}
