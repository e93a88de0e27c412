//go:build unix

package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSIGTERMLosesNothingThatWorkersHold(t *testing.T) {
	const workers = 5
	dir := t.TempDir()
	process := exec.CommandContext(t.Context(), os.Args[0], onFreePorts("--http=", "--data", dir)...)
	process.Env = append(os.Environ(), asCommand+"=1")
	stdout, err := process.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, process.Start())
	url, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)

	queues := map[string]amqp.Table{"limited": {"x-queue-type": "quorum", "x-delivery-limit": 1}, "auto-delete": nil}
	for name, args := range queues {
		publisher := channel(t, strings.TrimSpace(url))
		_, err := publisher.QueueDeclare(name, true, name == "auto-delete", false, false, args)
		require.NoError(t, err)
		var all []<-chan amqp.Delivery
		for range workers {
			deliveries, err := channel(t, strings.TrimSpace(url)).Consume(name, "", false, false, false, false, nil)
			require.NoError(t, err)
			all = append(all, deliveries)
		}
		for _, deliveries := range all {
			require.NoError(t, publisher.Publish("", name, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent}))
			<-deliveries
		}
	}
	require.NoError(t, process.Process.Signal(syscall.SIGTERM))
	require.NoError(t, process.Wait())

	urls, _ := start(t, "--data", dir)
	for name := range queues {
		q, err := channel(t, urls[0]).QueueDeclarePassive(name, true, false, false, false, nil)
		require.NoError(t, err)
		assert.Equal(t, workers, q.Messages, name)
	}
}
