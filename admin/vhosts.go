package admin

import (
	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

type virtualHost struct {
	record.VirtualHost
	depths
	Tracing bool `json:"tracing"`
}

func (c *call) describeVirtualHosts() (all []virtualHost) {
	for _, v := range c.countedHosts() {
		info := v.Info()
		described := virtualHost{VirtualHost: record.FromVirtualHost(info.Name, info.VirtualHostOptions)}
		for i := range info.Queues {
			described.add(info.Queues[i].QueueStats)
		}
		all = append(all, described)
	}
	return all
}

func (c *call) listVirtualHosts() (any, error) {
	return list(c, c.describeVirtualHosts(), func(v *virtualHost) string { return v.Name })
}

// nameVirtualHosts lists those that the page can show.
func (c *call) nameVirtualHosts() (any, error) {
	names := []string{}
	for _, v := range c.virtualHosts() {
		names = append(names, v.Name())
	}
	return names, nil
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
