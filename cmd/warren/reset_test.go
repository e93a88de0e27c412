package main

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFaultsAreOffUnlessAskedFor(t *testing.T) {
	urls, _ := start(t)
	assert.Contains(t, call(t, urls[1], 404, "POST warren/reset", ""), "--faults")
	call(t, urls[1], 404, "POST warren/faults/drop", "")
}

func TestEachFaultReachesAClient(t *testing.T) {
	urls, _ := start(t, "--faults", "--definitions", file(t, `{"queues": [{"name": "jobs"}]}`))
	fault := func(status int, name, body string) string {
		return call(t, urls[1], status, "POST warren/faults/"+name, body)
	}
	c := dial(t, urls[0])
	ch, err := c.Channel()
	require.NoError(t, err)
	require.NoError(t, ch.Confirm(false))
	publish := func() *amqp.DeferredConfirmation {
		confirmation, err := ch.PublishWithDeferredConfirm("", "jobs", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
		require.NoError(t, err)
		return confirmation
	}

	fault(400, "nack", `{"count": 0}`)
	fault(204, "nack", "")
	assert.False(t, publish().Wait())

	blocked := c.NotifyBlocked(make(chan amqp.Blocking, 2))
	fault(204, "block", "")
	fault(204, "block", "")
	held := publish()
	assert.True(t, (<-blocked).Active)
	call(t, urls[1], 204, "DELETE warren/faults/block", "")
	assert.True(t, held.Wait())

	cancelled := ch.NotifyCancel(make(chan string, 1))
	deliveries, err := ch.Consume("jobs", "worker", false, false, false, false, nil)
	require.NoError(t, err)
	assert.False(t, (<-deliveries).Redelivered)
	assert.JSONEq(t, `{"count": 1}`, fault(200, "redeliver/%2F/jobs", ""))
	assert.True(t, (<-deliveries).Redelivered)
	fault(404, "cancel/%2F/missing", "")
	fault(200, "cancel/%2F/jobs", `{"consumer_tag": "worker"}`)
	assert.Equal(t, "worker", <-cancelled)

	closed := c.NotifyClose(make(chan *amqp.Error, 1))
	assert.JSONEq(t, `{"count": 1}`, fault(200, "drop", ""))
	assert.Contains(t, call(t, urls[1], 200, "GET queues/%2F/jobs", ""), `"messages_ready":1`)
	assert.False(t, (<-closed).Server, "nothing is said")

	closed = dial(t, urls[0]).NotifyClose(make(chan *amqp.Error, 1))
	fault(204, "restart", "")
	assert.Equal(t, amqp.ConnectionForced, (<-closed).Code)
}

func TestAResetGoesBackToTheStart(t *testing.T) {
	urls, _ := start(t, "--faults", "--data", t.TempDir(), "--definitions", file(t, `{"queues": [{"name": "jobs"}]}`))
	before := call(t, urls[1], 200, "GET definitions", "")
	call(t, urls[1], 200, "POST exchanges/%2F/amq.default/publish", `{"routing_key": "jobs", "payload": "", "payload_encoding": "string"}`)
	call(t, urls[1], 201, "PUT vhosts/later", "")
	call(t, urls[1], 204, "PUT cluster-name", `{"name": "later"}`)
	call(t, urls[1], 204, "PUT user-limits/guest/max-connections", `{"value": 0}`)
	call(t, urls[1], 204, "POST warren/faults/block", "")

	call(t, urls[1], 204, "POST warren/reset", "")
	assert.JSONEq(t, before, call(t, urls[1], 200, "GET definitions", ""))
	call(t, urls[1], 200, "GET health/checks/alarms", "")
	q, err := channel(t, urls[0]).QueueDeclarePassive("jobs", true, false, false, false, nil)
	require.NoError(t, err)
	assert.Zero(t, q.Messages)
}
