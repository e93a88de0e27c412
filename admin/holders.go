package admin

import (
	"cmp"
	"slices"

	"github.com/warren/warren"
)

// holder is a consumer, or whoever else has some of a queue's unacked messages.
type holder struct {
	State      string `json:"state"` // "consuming", "waiting", "cancelled" or "get"
	Tag        string `json:"consumer_tag"`
	Connection string `json:"connection_name,omitempty"`
	GivenName  string `json:"user_provided_name,omitempty"` // of the connection
	Channel    int    `json:"channel,omitempty"`
	Prefetch   int    `json:"prefetch_count"`
	AutoAck    bool   `json:"auto_ack"`
	Unacked    int    `json:"unacked"`
	Offset     *int64 `json:"offset,omitempty"` // in a stream
}

// givenNames has the names that clients gave to the connections that the user may see.
func (c *call) givenNames() map[string]string {
	names := map[string]string{}
	for _, connection := range c.connections() {
		names[connection.Name] = connection.UserProvidedName
	}
	return names
}

// describeHolders puts those with the most messages first.
func describeHolders(q *warren.QueueInfo, givenNames map[string]string) []holder {
	all := make([]holder, len(q.Holders))
	for i, h := range q.Holders {
		all[i] = holder{
			State: holderState(h), Tag: h.Tag, Connection: h.Connection, GivenName: givenNames[h.Connection], Channel: h.Channel,
			AutoAck: h.AutoAck, Unacked: h.Unacked,
		}
		if h.Prefetch != warren.Unlimited {
			all[i].Prefetch = h.Prefetch
		}
		if q.Type == warren.Stream {
			all[i].Offset = &h.Offset
		}
	}
	slices.SortStableFunc(all, func(a, b holder) int { return cmp.Compare(b.Unacked, a.Unacked) })
	return all
}

func holderState(h warren.HolderInfo) string {
	switch {
	case !h.Consuming && h.Tag == "":
		return "get"
	case !h.Consuming:
		return "cancelled"
	case !h.Active:
		return "waiting"
	}
	return "consuming"
}

func (c *call) listHolders() (any, error) {
	q, err := c.queue()
	if err != nil {
		return nil, err
	}
	info := q.Info()
	return list(c, describeHolders(&info, c.givenNames()), func(h *holder) string { return searchable(h.Tag, h.Connection, h.GivenName) })
}

type streamReaders struct {
	Name    string   `json:"name"`
	First   int64    `json:"first_offset"`
	Next    int64    `json:"next_offset"`
	Readers []holder `json:"readers"`
}

func (c *call) listStreams() (any, error) {
	var all []streamReaders
	names := c.givenNames()
	for _, q := range c.queues {
		if q.Type == warren.Stream {
			all = append(all, streamReaders{q.Name, q.NextOffset - int64(q.Ready), q.NextOffset, describeHolders(q, names)})
		}
	}
	return list(c, all, func(s *streamReaders) string { return s.Name })
}
