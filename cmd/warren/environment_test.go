package main

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

var shopDefaults = []string{"RABBITMQ_DEFAULT_USER=ann", "RABBITMQ_DEFAULT_PASS=secret", "RABBITMQ_DEFAULT_VHOST=shop/eu"}

func as(login, url string) string { return strings.Replace(url, "//", "//"+login+"@", 1) }

func TestTheDefaultUserAndVirtualHostReplaceGuestAndTheSlash(t *testing.T) {
	urls, stop := startIn(t, shopDefaults, "--definitions", file(t, `{"queues": [{"name": "jobs"}]}`))
	assert.Regexp(t, `^amqp://127\.0\.0\.1:\d+/shop%2Feu$`, urls[0])
	_, err := channel(t, as("ann:secret", urls[0])).QueueDeclarePassive("jobs", true, false, false, false, nil)
	assert.NoError(t, err)
	call(t, urls[1], 401, "GET whoami", "")
	_, err = amqp.Dial(as("ann:secret", strings.TrimSuffix(urls[0], "shop%2Feu")))
	assert.ErrorContains(t, err, "vhost / not found")
	log := stop()
	assert.NotContains(t, log, "secret")
	assert.NotContains(t, log, "RABBITMQ_")
}

func TestTheDefaultsAreForTheFirstStartOnly(t *testing.T) {
	dir := t.TempDir()
	_, stop := startIn(t, shopDefaults, "--data", dir)
	stop()
	_, stop = startIn(t, shopDefaults, "--data", dir)
	assert.NotContains(t, stop(), "overridden")
	urls, stop := startIn(t, append(shopDefaults, "RABBITMQ_DEFAULT_PASS=other"), "--data", dir)
	channel(t, as("ann:secret", urls[0]))
	assert.Contains(t, stop(), "overridden")
}

func TestOtherVariablesAreNamedWithoutTheirValues(t *testing.T) {
	_, stop := startIn(t, []string{"RABBITMQ_NODE_PORT=private", "RABBITMQ_VERSION=4", "RABBITMQ_SERVICE_HOST=h", "RABBITMQ_CONFIG_FILE="})
	log := stop()
	assert.Contains(t, log, "RABBITMQ_NODE_PORT")
	assert.Equal(t, 1, strings.Count(log, "RABBITMQ_"), log)
	assert.NotContains(t, log, "private")
}
