package definitions_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestLimitsTopicPermissionsTagsAndParametersSurviveAnExport(t *testing.T) {
	first, second := newBroker(t), newBroker(t)
	report := must(load(first, `{
		"vhosts": [{"name": "shop", "metadata": {"tags": ["eu"]}}],
		"users": [{"name": "ann", "limits": {"max-channels": 5}}, {"name": "bob", "limits": []}],
		"topic_permissions": [{"user": "ann", "vhost": "shop", "exchange": "events", "write": "^a", "read": ""}],
		"global_parameters": [{"name": "cluster_name", "value": "west"}],
		"parameters": [{"vhost": "shop", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 1, "max-connections": 9}}],
		"queues": [{"vhost": "shop", "name": "a"}, {"vhost": "shop", "name": "b"}]
	}`))
	assert.Empty(t, report.Skipped)
	must(load(second, exported(t, first)))

	v := must(second.VirtualHost("shop"))
	assert.Len(t, v.Queues(), 2, "although that is over the limit")
	assert.Equal(t, []string{"eu"}, v.Info().Tags)
	assert.Equal(t, warren.Limits{warren.MaxQueues: 1, warren.MaxConnections: 9}, v.Limits())
	assert.Equal(t, warren.Limits{warren.MaxChannels: 5}, second.UserLimits("ann"))
	assert.Equal(t, []warren.TopicPermissions{{User: "ann", VirtualHost: "shop", Exchange: "events", Write: "^a"}}, second.TopicPermissions())
	assert.Equal(t, "west", second.ClusterName())

	_, err := load(second, `{"queues": [{"vhost": "shop", "name": "c"}]}`)
	assert.ErrorContains(t, err, "queue limit in vhost 'shop' (1) is reached")
}
