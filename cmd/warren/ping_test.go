package main

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPingSucceedsOnlyWhileAMQPIsServedAndLeavesNoLog(t *testing.T) {
	urls, stop := startIn(t, shopDefaults)
	ping := func(address, wait string) int {
		parsed, err := url.Parse(address)
		require.NoError(t, err)
		status, _, _ := execute(t, "ping", "--amqp", parsed.Host, "--wait", wait)
		return status
	}
	assert.Zero(t, ping(urls[0], "1m"))
	assert.Equal(t, 1, ping(urls[1], "50ms"), "HTTP")
	assert.Regexp(t, `^.*Server startup complete.*\n$`, stop())
}
