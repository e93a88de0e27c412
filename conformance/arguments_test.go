package conformance

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// settingValues has every argument and policy key, with values at and past its
// bounds. Each is also tried with a number, a string and a bool.
var settingValues = map[string][]any{
	"alternate-exchange": nil, "consumer-disconnected-timeout": nil, "consumer-timeout": {0, -1},
	"dead-letter-exchange": {""}, "dead-letter-routing-key": nil, "dead-letter-strategy": {"at-least-once", "at-most-once"},
	"delayed-retry-max": nil, "delayed-retry-min": nil, "delayed-retry-type": {"all"}, "delivery-limit": {0, -1},
	"expires": {0, int64(1) << 40}, "initial-cluster-size": {0, -1}, "max-age": {"7D", "0s", "1d", "1.5h"},
	"max-in-memory-bytes": {0, -1}, "max-in-memory-length": {0, -1}, "max-length": {0, -1}, "max-length-bytes": {0, -1},
	"max-priority": {0, 255}, "message-ttl": {0, -1, int64(1) << 40}, "overflow": {"drop-head", "reject-publish-dlx"},
	"queue-leader-locator": {"balanced", "least-leaders", "min-masters"}, "queue-master-locator": {"random", "min-masters"},
	"queue-mode": {"lazy"}, "queue-version": {0, 1, 2}, "quorum-initial-group-size": {0}, "single-active-consumer": nil,
	"stream-filter-size-bytes": {15, 16, 255, 256}, "stream-max-segment-size-bytes": {-1, int64(3e9), int64(3e9 + 1)},
	"target-group-size": {0, -1},
}

func eachSetting(yield func(key string, value any) bool) {
	for key, values := range settingValues {
		for _, value := range append([]any{100_000, "text", true}, values...) {
			if !yield(key, value) {
				return
			}
		}
	}
}

func newComparedPair(t *testing.T) managementPair {
	p := newManagementPair(t)
	if len(p.servers) == 1 {
		t.Skip("it compares with RabbitMQ, so it needs " + managementVariable)
	}
	return p
}

func TestEveryPolicyKeyIsJudgedAsRabbitMQJudgesIt(t *testing.T) {
	p := newComparedPair(t)
	for key, value := range eachSetting {
		body, err := json.Marshal(map[string]any{"pattern": "^none", "definition": map[string]any{key: value}})
		require.NoError(t, err)
		for _, kind := range []string{"policies", "operator-policies"} {
			var taken [2]bool
			for i, s := range p.servers {
				taken[i] = p.ask(t, s, "PUT "+kind+"/$/p", string(body)).status < 300
			}
			assert.Equal(t, taken[1], taken[0], "%s with %s: %v", kind, key, value)
		}
	}
}

func TestEveryArgumentIsJudgedAsRabbitMQJudgesIt(t *testing.T) {
	p := newComparedPair(t)
	// A replicated queue that is auto-delete is refused once its arguments have
	// passed, which spares the server from starting hundreds of them.
	verdict := func(c *client, args amqp.Table) string {
		c = c.another()
		_, err := c.QueueDeclare("q", true, true, false, false, args)
		if err == nil {
			c.ok(errorOf(c.QueueDelete("q", false, false, false)))
			c.ok(c.Close())
		}
		return fmt.Sprint(err)
	}
	var clients [2]*client
	for i, s := range p.servers {
		clients[i] = connect(t, strings.TrimSuffix(s.amqp, "/")+"/"+p.name)
	}
	for key, value := range eachSetting {
		for _, queueType := range []string{"classic", "quorum", "stream"} {
			if key == "max-age" && value == "text" && queueType == "stream" {
				continue // RabbitMQ crashes on an age with no digits
			}
			args := amqp.Table{"x-queue-type": queueType, "x-" + key: value}
			assert.Equal(t, verdict(clients[1], args), verdict(clients[0], args), args)
		}
	}
}
