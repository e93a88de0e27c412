package warren_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

var asGuest = &warren.Credentials{User: "guest", Password: "guest", Local: true}

// succeeding runs a step eight times at once, and counts how often it worked.
func succeeding(t *testing.T, step func(i int) error) int {
	var all sync.WaitGroup
	var count atomic.Int32
	for i := range 8 {
		all.Go(func() {
			if err := step(i); err == nil {
				count.Add(1)
			} else {
				assert.ErrorIs(t, err, warren.ErrLimitReached)
			}
		})
	}
	all.Wait()
	return int(count.Load())
}

func TestALimitOnConnectionsAdmitsThatManyAndNoMore(t *testing.T) {
	for _, set := range []func(*warren.Broker) error{
		func(b *warren.Broker) error { return must(b.VirtualHost("/")).SetLimit(warren.MaxConnections, 3) },
		func(b *warren.Broker) error { return b.SetUserLimit("guest", warren.MaxConnections, 3) },
	} {
		b := newBroker(t)
		require.NoError(t, set(b))
		connect := func(int) error { return onlyError(b.Connect(&warren.ConnectOptions{Credentials: asGuest})) }
		assert.Equal(t, 3, succeeding(t, connect))
		managing := &warren.ConnectOptions{Credentials: asGuest}
		frontend.Management.IgnoreLimits(managing)
		must(b.Connect(managing))
		b.Connections()[0].Close()
		assert.Equal(t, 1, succeeding(t, connect))
	}
}

func TestAUsersChannelsAreCountedOverAllItsConnections(t *testing.T) {
	b := newBroker(t)
	require.NoError(t, b.SetUserLimit("guest", warren.MaxChannels, 3))
	connect := func() *warren.Connection { return must(b.Connect(&warren.ConnectOptions{Credentials: asGuest})) }
	first := must(connect().Channel(nil))
	open := func(int) error { return onlyError(connect().Channel(nil)) }
	assert.Equal(t, 2, succeeding(t, open))
	first.Close()
	assert.Equal(t, 1, succeeding(t, open))
	require.NoError(t, b.DeleteUserLimit("guest", warren.MaxChannels))
	assert.Equal(t, 8, succeeding(t, open))
}

func TestALimitOnQueuesAppliesToHandlesToo(t *testing.T) {
	b := newBroker(t)
	require.NoError(t, must(b.VirtualHost("/")).SetLimit(warren.MaxQueues, 3))
	declare := func(i int) error { return onlyError(b.DeclareQueue(strconv.Itoa(i), nil)) }
	assert.Equal(t, 3, succeeding(t, declare))
	assert.Equal(t, 3, succeeding(t, declare), "those that exist")
}

func TestLimitsTopicPermissionsTagsAndParametersAreStored(t *testing.T) {
	d := new(disk)
	b := d.open(t)
	empty := d.size()
	v := must(b.DeclareVirtualHost("shop", &warren.VirtualHostOptions{Tags: []string{"eu"}}))
	must(v.DeclareQueue("kept", &warren.QueueOptions{Durable: true}))
	topics := warren.TopicPermissions{User: "guest", VirtualHost: "shop", Exchange: "amq.topic", Write: "^{username}$"}
	for _, err := range []error{
		v.SetLimit(warren.MaxQueues, 0), b.SetUserLimit("guest", warren.MaxChannels, 5), b.SetTopicPermissions(topics),
		b.SetPermissions(warren.Permissions{User: "guest", VirtualHost: "shop", Write: ".*"}),
		b.SetGlobalParameter(warren.GlobalParameter{Name: "cluster_name", Value: []byte(`"west"`)}),
	} {
		require.NoError(t, err)
	}

	d = d.crash()
	b = d.open(t)
	v = must(b.VirtualHost("shop"))
	assert.Equal(t, []string{"eu"}, v.Info().Tags)
	assert.Len(t, v.Queues(), 1)
	assert.Equal(t, warren.Limits{warren.MaxQueues: 0}, v.Limits())
	assert.Equal(t, warren.Limits{warren.MaxChannels: 5}, b.UserLimits("guest"))
	assert.Equal(t, []warren.TopicPermissions{topics}, b.TopicPermissions())
	assert.Equal(t, "west", b.ClusterName())
	ch := must(must(b.Connect(&warren.ConnectOptions{VirtualHost: "shop", Credentials: asGuest})).Channel(nil))
	assert.NoError(t, onlyError(ch.Publish(t.Context(), "amq.topic", "guest", text(""))))
	assert.ErrorIs(t, onlyError(ch.Publish(t.Context(), "amq.topic", "other", text(""))), warren.ErrAccessRefused)

	require.NoError(t, v.Delete())
	require.NoError(t, b.DeleteGlobalParameter("cluster_name"))
	assert.Equal(t, empty, d.size())
}

func TestTopicPermissionsReachOpenConnectionsAndGoWithTheirUser(t *testing.T) {
	b := newBroker(t)
	ch := must(must(b.Connect(&warren.ConnectOptions{Credentials: asGuest})).Channel(nil))
	publish := func() error { return onlyError(ch.Publish(t.Context(), "amq.topic", "k", text(""))) }
	none := warren.TopicPermissions{User: "guest", VirtualHost: "/", Exchange: "amq.topic"}
	require.NoError(t, b.SetTopicPermissions(none))
	assert.ErrorIs(t, publish(), warren.ErrAccessRefused)
	require.NoError(t, b.DeleteTopicPermissions("guest", "/", "amq.topic"))
	assert.NoError(t, publish())

	require.NoError(t, b.SetTopicPermissions(none))
	require.NoError(t, b.DeleteUser("guest"))
	assert.Empty(t, b.TopicPermissions())
}

func TestTopicPermissionsCoverTheKeysInCCAndBCC(t *testing.T) {
	b := newBroker(t)
	require.NoError(t, b.SetTopicPermissions(warren.TopicPermissions{User: "guest", VirtualHost: "/", Exchange: "amq.topic", Write: "^own"}))
	ch := must(must(b.Connect(&warren.ConnectOptions{Credentials: asGuest})).Channel(nil))
	for _, header := range []string{"CC", "BCC"} {
		publish := func(keys ...any) error {
			return onlyError(ch.Publish(t.Context(), "amq.topic", "own", warren.Message{Headers: warren.Table{header: keys}}))
		}
		assert.NoError(t, publish("own.too"))
		assert.ErrorContains(t, publish("own.too", "other"), "write access to topic 'other'")
	}
}
