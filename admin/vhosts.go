package admin

import (
	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

type virtualHost struct {
	record.VirtualHost
	depths
	MessageStats messageStats      `json:"message_stats"`
	ClusterState map[string]string `json:"cluster_state"`
	Protected    bool              `json:"protected_from_deletion"`
}

func (c *call) describeVirtualHosts() (all []virtualHost) {
	since := c.baseline()
	for _, v := range c.countedHosts() {
		described := virtualHost{VirtualHost: record.FromVirtualHost(v.Name(), v.Info().VirtualHostOptions), ClusterState: map[string]string{node: "running"}}
		tracing := record.Bool(v.Tracing())
		described.Tracing = &tracing
		described.depths, described.MessageStats, _ = since.sum(v)
		all = append(all, described)
	}
	return all
}

func (c *call) listVirtualHosts() (any, error) {
	return list(c, c.describeVirtualHosts(), func(v *virtualHost) string { return v.Name })
}

func (c *call) getVirtualHost() (any, error)    { return only(c.describeVirtualHosts(), nil) }
func (c *call) deleteVirtualHost() (any, error) { return done, c.vhost.Delete() }

// putVirtualHost lets whoever creates one use it, as RabbitMQ does.
func (c *call) putVirtualHost() (any, error) {
	var r record.VirtualHost
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	r.Name = c.part("name")
	_, missing := c.broker.VirtualHost(r.Name)
	err := r.Apply(c.broker)
	if err == nil && missing != nil && c.credentials != nil {
		err = c.broker.SetPermissions(warren.Permissions{User: c.user.Name, VirtualHost: r.Name, Configure: ".*", Write: ".*", Read: ".*"})
	}
	return createdUnless(missing == nil), err
}
