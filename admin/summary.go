package admin

import (
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

// session tells the page who is logged in, and what there is to show.
func (c *call) session() (any, error) {
	s := struct {
		User          string         `json:"user"`
		Administrator bool           `json:"administrator"`
		VirtualHosts  []string       `json:"vhosts"`
		Bus           bool           `json:"bus"`
		ExchangeTypes []exchangeType `json:"exchange_types"`
	}{c.user.Name, c.has(administrator), []string{}, c.bus != nil && c.mayEnter(warren.DefaultVirtualHost), c.exchangeTypes()}
	for _, v := range c.virtualHosts() {
		s.VirtualHosts = append(s.VirtualHosts, v.Name())
	}
	return s, nil
}

// summary is an overview of one virtual host. Its counts never go down.
type summary struct {
	Ready        int               `json:"messages_ready"`
	Unacked      int               `json:"messages_unacknowledged"`
	Published    uint64            `json:"publish"` // the refused and the unroutable included
	Refused      uint64            `json:"refused"`
	Delivered    uint64            `json:"deliver_get"`
	Acked        uint64            `json:"ack"`
	DeadLettered uint64            `json:"dead_lettered"`
	Discards     map[string]uint64 `json:"discards"`
	Queues       int               `json:"queues"`
	Consumers    int               `json:"consumers"`
	Connections  int               `json:"connections"`
	Channels     int               `json:"channels"`
	Memory       *memory           `json:"broker,omitempty"`
}

func (c *call) summary() (any, error) {
	t := frontend.Inspection.Totals(c.vhost)
	s := summary{
		Ready: t.Ready, Unacked: t.Unacked, Published: publishes(t), Refused: t.Refused, Delivered: t.Delivered, Acked: t.Acked,
		DeadLettered: t.DeadLettered, Discards: discardsByName(t), Queues: len(c.vhost.Queues()), Consumers: t.Consumers,
	}
	for _, connection := range c.connections() {
		s.Connections, s.Channels = s.Connections+1, s.Channels+connection.Channels
	}
	if c.has(monitoring) {
		m := c.memory(c.broker.Totals())
		s.Memory = &m
	}
	return s, nil
}

// searchable joins texts, so that a list's filter finds any of them.
func searchable(texts ...string) string { return strings.Join(texts, "\n") }

// searchConnections is listConnections with a filter on all that the page shows.
func (c *call) searchConnections() (any, error) {
	return list(c, c.connections(), func(c *connection) string {
		product, _ := c.ClientProperties["product"].(string)
		return searchable(c.Name, c.UserProvidedName, c.User, product)
	})
}
