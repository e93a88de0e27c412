package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/warren/warren"
)

// The tail passes on at most tailBuffer events in each tailInterval. The broker
// only counts the rest, which costs a publisher next to nothing.
const (
	tailBuffer   = 100
	tailInterval = 250 * time.Millisecond
	longestBody  = 200
)

type tailBatch struct {
	Lines   []tailLine `json:"lines"`
	Dropped uint64     `json:"dropped"` // since the last batch, in any virtual host
}

type tailLine struct {
	Time     int64    `json:"time"`
	Kind     string   `json:"kind"`
	Exchange string   `json:"exchange"`
	Key      string   `json:"routing_key"`
	Queue    string   `json:"queue,omitempty"`
	Queues   []string `json:"queues,omitempty"`
	Detail   string   `json:"detail,omitempty"` // a reason, or a change of topology
	Body     string   `json:"body,omitempty"`
}

// tail streams a virtual host's events, as server-sent events.
func (c *call) tail() (any, error) {
	if !c.limits.tails.tryAcquire() {
		return nil, busy("live tails")
	}
	c.atEnd(c.limits.tails.release)
	observer, err := c.broker.Observe(&warren.ObserveOptions{Buffer: tailBuffer})
	if err != nil {
		return nil, err
	}
	c.atEnd(func() { observer.Close() })
	return stream(func() { c.follow(observer) }), nil
}

func (c *call) follow(observer *warren.Observer) {
	c.w.Header().Set("Content-Type", "text/event-stream")
	ctx := c.r.Context()
	for dropped := uint64(0); c.stillAllowed(); {
		events := observer.Take() // first, so that no drop waits for a later event to be told
		batch := tailBatch{Dropped: observer.Dropped() - dropped, Lines: c.tailLines(events)}
		dropped += batch.Dropped
		if c.sendEvent(batch) != nil || c.r.Method == http.MethodHead {
			break
		}
		select {
		case <-time.After(tailInterval):
		case <-ctx.Done():
		}
		if observer.Wait(ctx) != nil || ctx.Err() != nil {
			break
		}
	}
}

// stillAllowed lets a long call notice that its user has been shut out.
func (c *call) stillAllowed() bool {
	if c.credentials != nil {
		c.user, _ = c.broker.Authenticate(*c.credentials)
	}
	return c.has(management) && c.mayEnter(c.vhost.Name())
}

func (c *call) tailLines(events []warren.Event) []tailLine {
	lines := []tailLine{}
	for _, e := range events {
		// Nobody can bind to the default exchange, so there the key's queue decides.
		source := cmp.Or(e.Queue, e.Exchange, e.RoutingKey, defaultExchange)
		if e.VirtualHost != c.vhost.Name() || e.Kind != warren.EventTopology && c.checkRead(source) != nil {
			continue
		}
		body := e.Delivery.BodyString()
		lines = append(lines, tailLine{
			e.Time.UnixMilli(), e.Kind.String(), e.Exchange, e.RoutingKey, e.Queue, e.Queues, e.Reason.String() + e.Change,
			strings.ToValidUTF8(body[:min(len(body), longestBody)], "\uFFFD"),
		})
	}
	return lines
}

func (c *call) sendEvent(batch tailBatch) error {
	data, err := json.Marshal(batch)
	if err != nil {
		return err
	}
	control := http.NewResponseController(c.w)
	_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))   // not every server can
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }() // or HTTP/2 would end a quiet tail
	if _, err := fmt.Fprintf(c.w, "data: %s\n\n", data); err != nil {
		return err
	}
	return control.Flush()
}
