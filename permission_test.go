package warren_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

func TestEachRequestNeedsExactlyItsPermissions(t *testing.T) {
	binding := warren.BindingSpec{Source: "x", Destination: "q"}
	for name, c := range map[string]struct {
		configure, write, read string
		request                func(*warren.Channel) error
	}{
		"declare exchange": {"new", "", "", func(ch *warren.Channel) error { return onlyError(ch.DeclareExchange("new", warren.Topic, nil)) }},
		"with an alternate": {"new", "x", "new", func(ch *warren.Channel) error {
			return onlyError(ch.DeclareExchange("new", warren.Topic, &warren.ExchangeOptions{AlternateExchange: "x"}))
		}},
		"redeclare queue": {"q", "", "", func(ch *warren.Channel) error { return onlyError(ch.DeclareQueue("q", nil)) }},
		"server-named":    {"amq.gen-.*", "", "", func(ch *warren.Channel) error { return onlyError(ch.DeclareQueue("", nil)) }},
		"with dead letters": {"new", "x", "new", func(ch *warren.Channel) error {
			return onlyError(ch.DeclareQueue("new", &warren.QueueOptions{DeadLetterExchange: "x"}))
		}},
		"passive declare": {"", "", "", func(ch *warren.Channel) error {
			return errors.Join(onlyError(ch.Queue("q")), onlyError(ch.Exchange("x")))
		}},
		"delete exchange":  {"x", "", "", func(ch *warren.Channel) error { return ch.DeleteExchange("x", nil) }},
		"delete queue":     {"q", "", "", func(ch *warren.Channel) error { return onlyError(ch.DeleteQueue("q", nil)) }},
		"bind":             {"", "q", "x", func(ch *warren.Channel) error { return ch.Bind(binding) }},
		"unbind":           {"", "q", "x", func(ch *warren.Channel) error { return ch.Unbind(binding) }},
		"publish":          {"", "x", "", func(ch *warren.Channel) error { return onlyError(ch.Publish(t.Context(), "x", "", text(""))) }},
		"default exchange": {"", "amq.default", "", func(ch *warren.Channel) error { return onlyError(ch.Publish(t.Context(), "", "q", text(""))) }},
		"consume":          {"", "", "q", func(ch *warren.Channel) error { return onlyError(ch.Consume("q", nil)) }},
		"get":              {"", "", "q", func(ch *warren.Channel) error { return channelGetError(ch, "q") }},
		"purge":            {"", "", "q", func(ch *warren.Channel) error { return onlyError(ch.Purge("q")) }},
	} {
		t.Run(name, func(t *testing.T) {
			b, _, _ := channelAndQueue(t, nil, "a")
			must(b.DeclareExchange("x", warren.Fanout, nil))
			open := func(p [3]string) *warren.Channel {
				return must(connectAnn(t, b, warren.Permissions{Configure: p[0], Write: p[1], Read: p[2]}).Channel(nil))
			}
			needed := [3]string{"^" + c.configure + "$", "^" + c.write + "$", "^" + c.read + "$"}
			for i := range needed {
				if needed[i] != "^$" {
					allOthers := [3]string{".*", ".*", ".*"}
					allOthers[i] = ""
					ch := open(allOthers)
					requireHarmlessRefusal(t, b, 403, warren.ErrAccessRefused, func() error { return c.request(ch) })
				}
			}
			assert.NoError(t, c.request(open(needed)))
		})
	}
}

func TestChangedPermissionsReachOpenConnections(t *testing.T) {
	b, _, _ := channelAndQueue(t, nil)
	ch := must(connectAnn(t, b, warren.Permissions{Write: "default"}).Channel(nil))
	send := func() error { return onlyError(ch.Publish(t.Context(), "", "q", text(""))) }
	allow := func(write string) error {
		return b.SetPermissions(warren.Permissions{User: "ann", VirtualHost: "/", Write: write})
	}
	require.NoError(t, send())

	require.ErrorIs(t, allow("("), warren.ErrInvalid)
	require.NoError(t, send())
	require.NoError(t, allow("^other$"))
	require.ErrorIs(t, send(), warren.ErrAccessRefused)
	require.NoError(t, allow(".*"))
	require.NoError(t, send())
	require.NoError(t, b.DeletePermissions("ann", "/"))
	require.ErrorIs(t, send(), warren.ErrAccessRefused)
}

func TestPermissionsNeedTheirUserAndVirtualHost(t *testing.T) {
	b := newBroker(t)
	assert.ErrorIs(t, b.SetPermissions(warren.Permissions{User: "nobody", VirtualHost: "/"}), warren.ErrNotFound)
	assert.ErrorIs(t, b.SetPermissions(warren.Permissions{User: "guest", VirtualHost: "nowhere"}), warren.ErrNotFound)
	assert.Len(t, b.Permissions(), 1)
}

func TestAVirtualHostTellsWhatAUserMayDoUntilItIsDeleted(t *testing.T) {
	b := openBroker(t, warren.Options{})
	v := must(b.DeclareVirtualHost("shop", nil))
	require.NoError(t, b.SetUser(warren.User{Name: "ann"}))
	assert.False(t, frontend.Management.Admits(v, "ann"))
	assert.ErrorIs(t, frontend.Management.CheckRead(v, "nobody", "mine"), warren.ErrAccessRefused)

	ann := warren.Permissions{User: "ann", VirtualHost: "shop", Read: "^mine$", Write: `^amq\.default$`}
	require.NoError(t, b.SetPermissions(ann))
	assert.True(t, frontend.Management.Admits(v, "ann"))
	assert.NoError(t, frontend.Management.CheckRead(v, "ann", "mine"))
	assert.NoError(t, frontend.Management.CheckPublish(v, "ann", ""))
	assert.ErrorContains(t, frontend.Management.CheckRead(v, "ann", "other"), "read access to queue 'other'")
	assert.ErrorContains(t, frontend.Management.CheckPublish(v, "ann", "mine"), "write access to exchange 'mine'")

	require.NoError(t, v.Delete())
	assert.False(t, frontend.Management.Admits(must(b.DeclareVirtualHost("shop", nil)), "ann"))
	require.NoError(t, b.SetPermissions(ann))
	assert.False(t, frontend.Management.Admits(v, "ann"), "the old one of that name")
	assert.NoError(t, b.DeleteUser("ann"))
}
