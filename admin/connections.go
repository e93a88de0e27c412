package admin

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

type connection struct {
	Name             string       `json:"name"`
	VirtualHost      string       `json:"vhost"`
	User             string       `json:"user"`
	Node             string       `json:"node"`
	State            string       `json:"state"`
	Channels         int          `json:"channels"`
	ConnectedAt      int64        `json:"connected_at"`
	ClientProperties record.Table `json:"client_properties"`
	UserProvidedName string       `json:"user_provided_name,omitempty"`
	Protocol         string       `json:"protocol"`
	Type             string       `json:"type"`
	Host             string       `json:"host,omitempty"`
	Port             int          `json:"port,omitempty"`
	PeerHost         string       `json:"peer_host,omitempty"`
	PeerPort         int          `json:"peer_port,omitempty"`
	TLS              bool         `json:"ssl"`
	Mechanism        string       `json:"auth_mechanism,omitempty"`
	Heartbeat        int          `json:"timeout"`
	FrameMax         int          `json:"frame_max,omitempty"`
	ChannelMax       int          `json:"channel_max,omitempty"`

	handle *warren.Connection
	info   warren.ConnectionInfo
}

// connections returns those that fit the path. Without the monitoring tag, a
// user sees only its own.
func (c *call) connections() (all []connection) {
	for _, handle := range c.broker.Connections() {
		info := handle.Info()
		name := cmp.Or(info.Label, fmt.Sprint("unlabelled ", info.Opened.UnixNano()))
		visible := info.Label != ownLabel && (c.has(monitoring) || info.User == c.user.Name)
		if !visible || !c.allows("connection", name) || !c.allows("vhost", info.VirtualHost) || !c.allows("user", info.User) {
			continue
		}
		described := connection{
			Name: name, VirtualHost: info.VirtualHost, User: info.User, Node: node, State: "running", Channels: len(info.Channels),
			ConnectedAt: info.Opened.UnixMilli(), ClientProperties: info.Properties, handle: handle, info: info,
		}
		described.setNetwork(info.Network)
		described.UserProvidedName, _ = info.Properties["connection_name"].(string)
		if info.Blocked {
			described.State = "blocked"
		}
		all = append(all, described)
	}
	return all
}

func (c *connection) setNetwork(n warren.Network) {
	if n == (warren.Network{}) {
		c.Protocol, c.Type = "Go", "direct"
		return
	}
	c.Protocol, c.Type, c.TLS, c.Mechanism = n.Protocol, "network", n.TLS, n.Mechanism
	c.Host, c.Port = splitAddress(n.Local)
	c.PeerHost, c.PeerPort = splitAddress(n.Peer)
	c.Heartbeat, c.FrameMax, c.ChannelMax = int(n.Heartbeat.Seconds()), n.FrameMax, n.ChannelMax
}

func (c *call) listUserConnections() (any, error) {
	if err := c.checkOwnName(); err != nil {
		return nil, err
	}
	return c.listConnections()
}

func (c *call) closeUserConnections() (any, error) {
	if c.part("user") != c.user.Name && !c.has(administrator) {
		return nil, notAuthorised("Not administrator user")
	}
	for _, found := range c.connections() {
		c.kick(found.handle)
	}
	return done, nil
}

func (c *call) kick(connection *warren.Connection) {
	connection.Kick(cmp.Or(c.r.Header.Get("X-Reason"), "Closed via management plugin"))
}

func (c *call) listConnections() (any, error) {
	return list(c, c.connections(), func(c *connection) string { return c.Name })
}

func (c *call) getConnection() (any, error) { return only(c.connections(), nil) }

func (c *call) closeConnection() (any, error) {
	found := c.connections()
	switch {
	case found == nil:
		return nil, errNotFound
	case found[0].User != c.user.Name && !c.has(administrator):
		return nil, notAuthorised("Not administrator user")
	}
	c.kick(found[0].handle)
	return done, nil
}

type named struct {
	Name string `json:"name"`
}

type channel struct {
	Name           string `json:"name"`
	Number         int    `json:"number"`
	VirtualHost    string `json:"vhost"`
	User           string `json:"user"`
	Node           string `json:"node"`
	State          string `json:"state"`
	Connection     named  `json:"connection_details"`
	Confirm        bool   `json:"confirm"`
	Transactional  bool   `json:"transactional"`
	Consumers      int    `json:"consumer_count"`
	Unacked        int    `json:"messages_unacknowledged"`
	Unconfirmed    int    `json:"messages_unconfirmed"`
	Uncommitted    int    `json:"messages_uncommitted"`
	SharedPrefetch int    `json:"global_prefetch_count"`
}

func channelName(connection string, number int) string {
	return fmt.Sprintf("%s (%d)", connection, number)
}

func (c *call) channels() (all []channel) {
	for _, of := range c.connections() {
		for _, ch := range of.info.Channels {
			all = append(all, channel{
				channelName(of.Name, ch.Number), ch.Number, of.VirtualHost, of.User, node, of.State, named{of.Name},
				ch.Confirm, ch.Transactional, ch.Consumers, ch.Unacked, ch.Unconfirmed, ch.Uncommitted, ch.SharedPrefetch,
			})
		}
	}
	return slices.DeleteFunc(all, func(ch channel) bool { return !c.allows("name", ch.Name) })
}

func (c *call) getChannel() (any, error) { return only(c.channels(), nil) }

func (c *call) listChannels() (any, error) {
	if c.part("connection") != "" && c.connections() == nil {
		return nil, errNotFound
	}
	return list(c, c.channels(), func(ch *channel) string { return ch.Name })
}

type consumer struct {
	Tag   string `json:"consumer_tag"`
	Queue struct {
		Name        string `json:"name"`
		VirtualHost string `json:"vhost"`
	} `json:"queue"`
	Channel struct { // empty for a consumer in Go that has none
		Name       string `json:"name,omitempty"`
		Number     int    `json:"number,omitempty"`
		Connection string `json:"connection_name,omitempty"`
	} `json:"channel_details"`
	AckRequired bool   `json:"ack_required"`
	Active      bool   `json:"active"`
	Exclusive   bool   `json:"exclusive"`
	Prefetch    int    `json:"prefetch_count"`
	Unacked     int    `json:"unacked"`
	Offset      *int64 `json:"offset,omitempty"` // in a stream
}

func describeConsumers(vhost string, q *warren.QueueInfo) (all []consumer) {
	for _, h := range q.Holders {
		if !h.Consuming {
			continue
		}
		d := consumer{Tag: h.Tag, AckRequired: !h.AutoAck, Active: h.Active, Exclusive: h.Exclusive, Unacked: h.Unacked}
		d.Queue.Name, d.Queue.VirtualHost = q.Name, vhost
		if h.Prefetch != warren.Unlimited {
			d.Prefetch = h.Prefetch
		}
		if q.Type == warren.Stream {
			d.Offset = &h.Offset
		}
		if h.Channel != 0 {
			d.Channel.Name, d.Channel.Number, d.Channel.Connection = channelName(h.Connection, h.Channel), h.Channel, h.Connection
		}
		all = append(all, d)
	}
	return all
}

func (c *call) listConsumers() (any, error) {
	var all []consumer
	for vhost, q := range c.queues {
		all = append(all, describeConsumers(vhost, q)...)
	}
	return orEmpty(all), nil
}
