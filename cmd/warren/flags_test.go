package main

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSizesHaveUnits(t *testing.T) {
	for text, size := range map[string]int{"100": 100, "64MiB": 64 << 20, "1.5 gib": 3 << 29, "2MB": 2e6} {
		parsed, err := parseSize(text)
		assert.NoError(t, err, text)
		assert.Equal(t, size, parsed, text)
	}
	for _, text := range []string{"", "0", "-1", "0.4", "MiB", "64M", "1e3", "99999999999GiB"} {
		_, err := parseSize(text)
		assert.Error(t, err, text)
	}
}

func TestTheLimitsOnTheCommandLineAreInForce(t *testing.T) {
	urls, _ := start(t, "--memory-limit", "64MiB", "--max-message-size", "1KiB", "--consumer-timeout", "20")
	assert.Contains(t, call(t, urls[1], 200, "GET nodes", ""), `"mem_limit":67108864`)
	for size, reason := range map[int]string{1025: "larger than configured max size 1024", 1024: "Timeout value used: 20 ms"} {
		ch := channel(t, urls[0])
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		q, err := ch.QueueDeclare("", false, false, true, false, nil)
		require.NoError(t, err)
		_, err = ch.Consume(q.Name, "", false, false, false, false, nil)
		require.NoError(t, err)
		require.NoError(t, ch.Publish("", q.Name, false, false, amqp.Publishing{Body: make([]byte, size)}))
		assert.ErrorContains(t, <-closed, reason)
	}
}
