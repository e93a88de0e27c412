package boltstore_test

import (
	"errors"
	"flag"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

var newFixture = flag.String("new-fixture", "", "a directory in which to write the fixture of a new format")

var fullMessage = warren.Message{
	Body: []byte("paid"), Headers: warren.Table{"CC": []any{"copy"}, "try": int64(1)}, DeliveryMode: warren.Persistent,
	ContentType: "text/plain", Priority: 2, Expiration: time.Hour, Timestamp: time.Unix(946684800, 0),
}

// writeSample uses every kind of record. In a bubble, the time is always the same.
func writeSample(t *testing.T, dir string) {
	b := open(t, dir)
	v := must(b.DeclareVirtualHost("shop", &warren.VirtualHostOptions{Description: "the shop"}))
	orders := must(v.DeclareExchange("orders", warren.Topic, &warren.ExchangeOptions{Durable: true, Delayed: true}))
	billing := must(v.DeclareQueue("billing", &warren.QueueOptions{Durable: true, DeadLetterExchange: "amq.fanout"}))
	audit := must(v.DeclareQueue("audit", &warren.QueueOptions{Durable: true, Type: warren.Quorum}))
	must(billing.Bind(orders, "*.paid", nil))
	must(audit.Bind(orders, "copy", nil))
	later := persistent("later")
	later.Delay = time.Minute
	require.NoError(t, errors.Join(
		v.SetPolicy(warren.Policy{Name: "cap", Pattern: "^bill", Definition: warren.Table{"max-length": 9}}),
		b.SetUser(warren.User{Name: "app", Password: "secret", Tags: []string{"management"}}),
		b.SetPermissions(warren.Permissions{User: "app", VirtualHost: "shop", Read: ".*"}),
		orders.Publish(t.Context(), "order.paid", fullMessage),
		orders.Publish(t.Context(), "copy", later),
		must(audit.Next(t.Context())).Nack(),
		b.Close(),
	))
}

func checkSample(t *testing.T, dir string) {
	b := open(t, dir)
	must(b.Connect(&warren.ConnectOptions{VirtualHost: "shop", Credentials: &warren.Credentials{User: "app", Password: "secret"}}))
	assert.Contains(t, b.Permissions(), warren.Permissions{User: "app", VirtualHost: "shop", Read: ".*"})
	v := must(b.VirtualHost("shop"))
	assert.Equal(t, "the shop", v.Info().Description)
	assert.Equal(t, "cap", v.Info().Queues[1].Policy)
	billing, audit := must(v.Queue("billing")), must(v.Queue("audit"))

	d := must(billing.Peek(1))[0]
	assert.Equal(t, fullMessage, d.Message())
	assert.Equal(t, "orders order.paid", d.Exchange()+" "+d.RoutingKey())
	assert.Equal(t, int64(1), must(audit.Next(t.Context())).Headers()["x-delivery-count"])

	start := time.Now()
	assert.Equal(t, "later", must(audit.Next(t.Context())).BodyString())
	assert.Equal(t, time.Minute, time.Since(start))
	time.Sleep(time.Hour)
	assert.Zero(t, billing.Stats().Ready)
}

func TestTheSampleSurvivesInTodaysFormat(t *testing.T) {
	dir := *newFixture
	if dir == "" {
		dir = t.TempDir()
	}
	synctest.Test(t, func(t *testing.T) { writeSample(t, dir) })
	synctest.Test(t, func(t *testing.T) { checkSample(t, copyOf(t, dir)) })
}

// The fixtures were written by the release that fixed each format. Never write one again.
func TestEveryEarlierFormatOpens(t *testing.T) {
	for _, fixture := range []string{"testdata/version1", "testdata/version2"} {
		synctest.Test(t, func(t *testing.T) { checkSample(t, copyOf(t, fixture)) })
	}
}

func copyOf(t *testing.T, dir string) string {
	duplicate := t.TempDir()
	require.NoError(t, os.CopyFS(duplicate, os.DirFS(dir)))
	return duplicate
}
