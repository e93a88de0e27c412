package warren_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestAnEmptyQueueNameMeansTheLastDeclaredOnTheChannel(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil)
	requireReply(t, channelGetError(ch, ""), 404, warren.ErrNotFound)
	requireReply(t, onlyError(ch.DeleteQueue("", nil)), 404, warren.ErrNotFound)

	q := must(ch.DeclareQueue("", nil))
	require.NoError(t, ch.Bind(warren.BindingSpec{Source: "amq.direct"}))
	require.NoError(t, must(b.Exchange("amq.direct")).Publish(t.Context(), q.Name(), text("a")))
	assert.Equal(t, 1, must(ch.Purge("")))
	assert.Same(t, q, must(ch.Queue(q.Name())))
	requireReply(t, onlyError(ch.DeclareQueue(q.Name(), nil)), 403, warren.ErrAccessRefused)
	must(ch.DeleteQueue("", nil))
	assert.ErrorIs(t, onlyError(b.Queue(q.Name())), warren.ErrNotFound)
}

func TestAChannelIsContentToRemoveWhatIsMissing(t *testing.T) {
	_, ch, _ := channelAndQueue(t, nil)
	assert.Zero(t, must(ch.DeleteQueue("missing", nil)))
	assert.NoError(t, ch.DeleteExchange("missing", nil))
	assert.NoError(t, ch.Unbind(warren.BindingSpec{Source: "missing", Destination: "missing"}))
	assert.NoError(t, ch.Unbind(warren.BindingSpec{Source: "amq.topic", Destination: "q", Key: "unbound"}))
}

func TestReplyCodesOfAChannelsTopologyRequests(t *testing.T) {
	b, ch, _ := channelAndQueue(t, nil, "a", "b")
	must(ch.Consume("q", &warren.ConsumeOptions{Prefetch: 1}))
	before := b.Snapshot()
	for _, c := range []struct {
		code   int
		kind   error
		errors []error
	}{
		{403, warren.ErrAccessRefused, []error{
			onlyError(ch.DeclareExchange("", warren.Direct, nil)), onlyError(ch.Exchange("")), ch.DeleteExchange("", nil),
			ch.Bind(warren.BindingSpec{Destination: "q"}), ch.Unbind(warren.BindingSpec{Destination: "q"}),
			ch.Bind(warren.BindingSpec{Source: "amq.topic", ToExchange: true}),
			ch.DeleteExchange("amq.missing", nil), onlyError(ch.DeclareQueue("amq.mine", nil)),
		}},
		{404, warren.ErrNotFound, []error{
			onlyError(ch.Exchange("missing")), onlyError(ch.Queue("missing")), onlyError(ch.Purge("missing")),
			onlyError(ch.Consume("missing", nil)), channelGetError(ch, "missing"),
			ch.Bind(warren.BindingSpec{Source: "missing", Destination: "q"}),
			ch.Bind(warren.BindingSpec{Source: "amq.topic", Destination: "q", ToExchange: true}),
		}},
		{406, warren.ErrConflict, []error{
			onlyError(ch.DeclareQueue("q", &warren.QueueOptions{Durable: true})), onlyError(ch.DeclareExchange("amq.topic", warren.Direct, nil)),
			onlyError(ch.DeleteQueue("q", &warren.DeleteOptions{IfEmpty: true})), onlyError(ch.DeleteQueue("q", &warren.DeleteOptions{IfUnused: true})),
		}},
	} {
		for _, err := range c.errors {
			requireReply(t, err, c.code, c.kind)
		}
	}
	assert.Equal(t, before, b.Snapshot())
}

func TestAChannelDropsLineBreaksFromNames(t *testing.T) {
	_, ch, q := channelAndQueue(t, nil)
	assert.Same(t, q, must(ch.DeclareQueue("q\r\n", nil)))
	assert.Equal(t, "x", must(ch.DeclareExchange("\nx", warren.Topic, nil)).Name())
}

func TestAutoDeleteFollowsTheLastChannelFromQueueToExchange(t *testing.T) {
	b, ch, _ := channelAndQueue(t, &warren.QueueOptions{AutoDelete: true})
	other := trustedChannel(b)
	must(ch.DeclareExchange("x", warren.Topic, &warren.ExchangeOptions{AutoDelete: true}))
	for _, key := range []string{"kept", "removed"} {
		require.NoError(t, ch.Bind(warren.BindingSpec{Source: "x", Destination: "q", Key: key}))
	}
	require.NoError(t, ch.Unbind(warren.BindingSpec{Source: "x", Destination: "q", Key: "removed"}))
	must(ch.Consume("q", nil))
	must(other.Consume("q", nil))

	require.NoError(t, ch.Close())
	assert.Equal(t, []warren.BindingSpec{{Source: "x", Destination: "q", Key: "kept"}}, must(b.Exchange("x")).Bindings())

	require.NoError(t, other.Close())
	assert.ErrorIs(t, onlyError(b.Queue("q")), warren.ErrNotFound)
	assert.ErrorIs(t, onlyError(b.Exchange("x")), warren.ErrNotFound)
}

func TestWhatOnAChannelPutsOffAQueuesExpiry(t *testing.T) {
	options := &warren.QueueOptions{Expires: time.Minute}
	for name, c := range map[string]struct {
		use      func(*warren.Channel) error
		survives bool
	}{
		"consume":         {func(ch *warren.Channel) error { return onlyError(ch.Consume("q", nil)) }, true},
		"get":             {func(ch *warren.Channel) error { return channelGetError(ch, "q") }, true},
		"redeclare":       {func(ch *warren.Channel) error { return onlyError(ch.DeclareQueue("q", options)) }, true},
		"passive declare": {func(ch *warren.Channel) error { return onlyError(ch.Queue("q")) }, true},
		"publish":         {func(ch *warren.Channel) error { return onlyError(ch.Publish(t.Context(), "", "q", text(""))) }, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, ch, _ := channelAndQueue(t, options)
			time.Sleep(40 * time.Second)
			require.NoError(t, c.use(ch))
			time.Sleep(40 * time.Second)
			assert.Equal(t, c.survives, onlyError(b.Queue("q")) == nil, name)

			require.NoError(t, ch.Close())
			time.Sleep(time.Minute)
			synctest.Wait()
			assert.ErrorIs(t, onlyError(b.Queue("q")), warren.ErrNotFound, name)
		})
	}
}
