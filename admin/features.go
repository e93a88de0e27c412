package admin

import "slices"

// featureFlag is always enabled: there is no older node to agree with.
type featureFlag struct {
	Name       string `json:"name"`
	State      string `json:"state"`
	Stability  string `json:"stability"`
	ProvidedBy string `json:"provided_by"`
}

// featureFlags are those of RabbitMQ's that stand for something which a client can
// use here. The rest are about its storage and its clusters.
var featureFlags = []featureFlag{
	{"detailed_queues_endpoint", "enabled", "stable", "rabbitmq_management"},
	{"implicit_default_bindings", "enabled", "required", "rabbit"},
	{"message_containers_deaths_v2", "enabled", "stable", "rabbit"},
	{"quorum_queue", "enabled", "required", "rabbit"},
	{"rabbit_exchange_type_local_random", "enabled", "stable", "rabbit"},
	{"stream_queue", "enabled", "required", "rabbit"},
	{"user_limits", "enabled", "required", "rabbit"},
	{"virtual_host_metadata", "enabled", "required", "rabbit"},
}

func (c *call) listFeatureFlags() (any, error) { return featureFlags, nil }

func (c *call) enableFeatureFlag() (any, error) {
	if !slices.ContainsFunc(featureFlags, func(f featureFlag) bool { return f.Name == c.part("name") }) {
		return nil, badRequest("unsupported")
	}
	return done, nil
}

type deprecatedFeature struct {
	Name       string `json:"name"`
	State      string `json:"state,omitempty"`
	Phase      string `json:"deprecation_phase"`
	ProvidedBy string `json:"provided_by"`
}

func deprecated(name string, denied bool) deprecatedFeature {
	if denied {
		return deprecatedFeature{name, "denied", "denied_by_default", "rabbit"}
	}
	return deprecatedFeature{name, "permitted", "permitted_by_default", "rabbit"}
}

func (c *call) transientQueues() deprecatedFeature {
	return deprecated("transient_nonexcl_queues", c.release().DeniesTransientQueues)
}

func (c *call) listDeprecatedFeatures() (any, error) {
	return []deprecatedFeature{
		{"classic_queue_mirroring", "denied", "removed", "rabbit"},
		deprecated("global_qos", c.release().NoGlobalPrefetch),
		deprecated("queue_master_locator", c.release().DeniesMasterLocator),
		c.transientQueues(),
	}, nil
}

// listUsedDeprecatedFeatures looks for the one use that RabbitMQ does.
func (c *call) listUsedDeprecatedFeatures() (any, error) {
	for _, q := range c.queues {
		if !q.Durable && !q.Exclusive {
			used := c.transientQueues()
			used.State = ""
			return []deprecatedFeature{used}, nil
		}
	}
	return []deprecatedFeature{}, nil
}
