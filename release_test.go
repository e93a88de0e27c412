package warren_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// replyCode returns 0 for no error.
func replyCode(t *testing.T, err error) int {
	var refusal *warren.Error
	if err != nil {
		require.True(t, errors.As(err, &refusal), err)
		return refusal.Code
	}
	return 0
}

func TestWhereTheReleasesDiffer(t *testing.T) {
	type step func(*warren.Broker, *warren.Channel) error
	declare := func(o warren.QueueOptions) step {
		return func(_ *warren.Broker, ch *warren.Channel) error { return onlyError(ch.DeclareQueue("q", &o)) }
	}
	argument := func(of warren.QueueType, name string, value any) step {
		return declare(warren.QueueOptions{Durable: true, Type: of, Args: warren.Table{name: value}})
	}
	policy := func(definition warren.Table) step {
		return func(b *warren.Broker, _ *warren.Channel) error {
			return must(b.VirtualHost("/")).SetPolicy(warren.Policy{Name: "p", Definition: definition})
		}
	}
	bind := func(kind warren.ExchangeType, key string) step {
		return func(b *warren.Broker, _ *warren.Channel) error {
			return onlyError(must(b.DeclareQueue("transient", nil)).Bind(must(b.DeclareExchange("x", kind, nil)), key, nil))
		}
	}
	for name, c := range map[string]struct {
		step
		in42, in43 int
	}{
		"transient":        {declare(warren.QueueOptions{AutoDelete: true}), 0, 541},
		"transient quorum": {declare(warren.QueueOptions{Type: warren.Quorum}), 406, 541},
		"exclusive":        {declare(warren.QueueOptions{Exclusive: true}), 0, 0},
		"master locator":   {argument("", "x-queue-master-locator", "random"), 0, 541},
		"classic timeout":  {argument("", "x-consumer-timeout", 1000), 0, 406},
		"quorum timeout":   {argument(warren.Quorum, "x-consumer-timeout", 1000), 0, 0},
		"filter size":      {argument("", "x-stream-filter-size-bytes", 32), 0, 406},
		"version 1":        {argument("", "x-queue-version", 1), 0, 406},
		"mode":             {argument("", "x-queue-mode", "lazy"), 0, 0},
		"empty type":       {argument("", "x-queue-type", ""), 406, 0},
		"classic retry":    {argument("", "x-delayed-retry-min", 1), 0, 406},
		"retry policy":     {policy(warren.Table{"delayed-retry-type": "all", "delayed-retry-min": 1}), 406, 0},
		"reply address": {func(_ *warren.Broker, ch *warren.Channel) error {
			return ch.Bind(warren.BindingSpec{Source: "amq.direct", Destination: warren.DirectReplyTo})
		}, 404, 403},
		"two wildcards":           {bind(warren.Topic, "#.a#.#"), 0, 0},
		"three wildcards":         {bind(warren.Topic, "#.a.#.#"), 0, 406},
		"three, and not wildcard": {bind(warren.Direct, "#.#.#"), 0, 0},
		"largest weight":          {bind(warren.ConsistentHash, "10000"), 0, 0},
		"larger weight":           {bind(warren.ConsistentHash, "10001"), 0, 406},
	} {
		for release, want := range map[string]int{"": c.in42, "4.2": c.in42, "4.3": c.in43} {
			b := openBroker(t, warren.Options{Release: release})
			assert.Equal(t, want, replyCode(t, c.step(b, trustedChannel(b))), "%s in %q", name, release)
		}
	}
}

func TestAnUnknownReleaseIsRefused(t *testing.T) {
	_, err := warren.Open(&warren.Options{Release: "3.13"})
	assert.ErrorIs(t, err, warren.ErrInvalid)
	assert.ErrorContains(t, err, `the releases are "4.2" and "4.3"`)
}

func TestIn43APassiveDeclareNeedsSomePermission(t *testing.T) {
	for release, want := range map[string]int{"4.2": 404, "4.3": 403} {
		b := openBroker(t, warren.Options{Release: release})
		require.NoError(t, b.SetPermissions(warren.Permissions{User: "guest", VirtualHost: "/", Configure: "^c$", Write: "^w$", Read: "^r$"}))
		ch := must(must(b.Connect(&warren.ConnectOptions{Credentials: &warren.Credentials{User: "guest", Password: "guest", Local: true}})).Channel(nil))
		for name, want := range map[string]int{"c": 404, "w": 404, "r": 404, "other": want, warren.DirectReplyTo: 0} {
			assert.Equal(t, want, replyCode(t, onlyError(ch.Queue(name))), "%s in %s", name, release)
		}
		assert.Equal(t, want, replyCode(t, onlyError(ch.Exchange("other"))))
	}
}
