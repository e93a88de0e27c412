package warren_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestVirtualHostsAreIsolated(t *testing.T) {
	b, _, home := channelAndQueue(t, nil, "home")
	v := must(b.DeclareVirtualHost("away", nil))
	requireReply(t, onlyError(v.Queue("q")), 404, warren.ErrNotFound)

	away := must(v.DeclareQueue("q", &warren.QueueOptions{MaxLength: 5}))
	sendOn(t, must(must(b.Connect(&warren.ConnectOptions{VirtualHost: "away"})).Channel(nil)), "q", "away")

	assert.Equal(t, []string{"home"}, takeAll(t, home))
	assert.Equal(t, []string{"away"}, takeAll(t, away))
	assert.ErrorIs(t, onlyError(away.Bind(must(b.Exchange("amq.topic")), "#", nil)), warren.ErrInvalid)
	assert.Same(t, v, must(b.DeclareVirtualHost("away", nil)))
	assert.Equal(t, []*warren.VirtualHost{must(b.VirtualHost("/")), v}, b.VirtualHosts())
}

func TestDeletingAVirtualHostEndsAllThatIsInIt(t *testing.T) {
	b, bystander, _ := channelAndQueue(t, nil)
	v := must(b.DeclareVirtualHost("away", nil))
	require.NoError(t, b.SetPermissions(warren.Permissions{User: "guest", VirtualHost: "away"}))
	q := must(v.DeclareQueue("q", nil))
	publish(t, q, "on a channel", "with a consumer", "ready")
	connection := must(b.Connect(&warren.ConnectOptions{VirtualHost: "away"}))
	getOn(t, must(connection.Channel(nil)))
	c := must(q.Consume(t.Context(), &warren.ConsumeOptions{Prefetch: 1}))

	require.NoError(t, v.Delete())

	requireReply(t, connection.Err(), 320, warren.ErrClosed)
	assert.ErrorIs(t, c.Err(), warren.ErrNotFound)
	assert.Len(t, b.Permissions(), 1)
	assert.Equal(t, map[warren.Reason]uint64{warren.ReasonQueueDeleted: 3}, b.Totals().Discards)
	assert.Zero(t, b.Totals().Memory)
	assert.NoError(t, onlyError(bystander.Queue("q")))

	assert.Empty(t, must(b.DeclareVirtualHost("away", nil)).Queues())
	assert.ErrorIs(t, v.Delete(), warren.ErrNotFound)
	assert.ErrorIs(t, onlyError(v.DeclareQueue("q", nil)), warren.ErrNotFound)
	assert.ErrorIs(t, q.Publish(t.Context(), text("late")), warren.ErrNotFound)
}

func TestDefaultQueueTypeAppliesWhereTheFlagsAllowIt(t *testing.T) {
	v := must(newBroker(t).DeclareVirtualHost("v", &warren.VirtualHostOptions{DefaultQueueType: warren.Quorum}))
	typeOf := func(name string, o warren.QueueOptions) warren.QueueType {
		return must(v.DeclareQueue(name, &o)).Info().Type
	}

	assert.Equal(t, warren.Quorum, typeOf("durable", warren.QueueOptions{Durable: true}))
	assert.Equal(t, warren.Classic, typeOf("transient", warren.QueueOptions{}))
	assert.Equal(t, warren.Classic, typeOf("auto-delete", warren.QueueOptions{Durable: true, AutoDelete: true}))
	assert.Equal(t, warren.Classic, typeOf("explicit", warren.QueueOptions{Durable: true, Type: warren.Classic}))
}

func TestBadVirtualHostsAreRefused(t *testing.T) {
	b := newBroker(t)
	for name, queueType := range map[string]warren.QueueType{"": "", strings.Repeat("v", 256): "", "v": "fast"} {
		requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error {
			return onlyError(b.DeclareVirtualHost(name, &warren.VirtualHostOptions{DefaultQueueType: queueType}))
		})
	}
}

func TestRedeclaringAVirtualHostReplacesOptionsThatAreGiven(t *testing.T) {
	b := newBroker(t)
	v := must(b.DeclareVirtualHost("v", &warren.VirtualHostOptions{Description: "old"}))
	must(b.DeclareVirtualHost("v", &warren.VirtualHostOptions{Description: "new"}))
	must(b.DeclareVirtualHost("v", nil))
	assert.Equal(t, "new", v.Info().Description)
}
