package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

// The tail passes on at most tailBuffer events in each tailInterval. The broker
// only counts the rest, which costs a publisher next to nothing. Until the buffer
// is full, it searches every event for the filter's text.
const (
	tailBuffer     = 100
	tailInterval   = 250 * time.Millisecond
	longestSilence = 10 * time.Second // after which it sends an empty batch
	longestBody    = 200
)

type tailBatch struct {
	Lines []tailLine `json:"lines"`
	// Dropped is the most that may have been missed since the last batch. While the
	// buffer is full, the broker counts events without asking the filter.
	Dropped uint64 `json:"dropped"`
}

type tailLine struct {
	Time         int64    `json:"time"`
	Kind         string   `json:"kind"`
	Exchange     string   `json:"exchange"`
	Key          string   `json:"routing_key"`
	PublishedKey string   `json:"published_key,omitempty"` // of a dead letter that has another now
	Queue        string   `json:"queue,omitempty"`
	Queues       []string `json:"queues,omitempty"`
	Detail       string   `json:"detail,omitempty"` // a reason, or a change of topology
	Body         string   `json:"body,omitempty"`
}

// tailFilter leaves out what the user may not read, before it takes room in the buffer.
type tailFilter struct {
	readable atomic.Pointer[func(queue, exchange, key string) bool] // nil if all is
}

func (f *tailFilter) permits(e warren.Event) bool {
	readable := f.readable.Load()
	queue := e.Queue
	if e.Exchange == "" { // nobody can bind to the default exchange, so there the key's queue decides
		queue = cmp.Or(queue, e.RoutingKey, defaultExchange)
	}
	return readable == nil || e.Kind == warren.EventTopology || (*readable)(queue, e.Exchange, e.RoutingKey)
}

// tail streams a virtual host's events, as server-sent events.
func (c *call) tail() (any, error) {
	if !c.limits.tails.tryAcquire() {
		return nil, busy("live tails")
	}
	c.atEnd(c.limits.tails.release)
	filter := new(tailFilter)
	c.renewAccess(filter)
	observer, err := frontend.Inspection.Observe(c.vhost, tailBuffer, c.r.URL.Query().Get("filter"), filter.permits)
	if err != nil {
		return nil, err
	}
	c.atEnd(func() { observer.Close() })
	return stream(func() { c.follow(observer, filter) }), nil
}

func (c *call) follow(observer *warren.Observer, filter *tailFilter) {
	for dropped := uint64(0); c.renewAccess(filter); {
		events := observer.Take() // first, so that no drop waits for a later event to be told
		batch := tailBatch{Dropped: observer.Dropped() - dropped, Lines: []tailLine{}}
		dropped += batch.Dropped
		for _, e := range events {
			if filter.permits(e) { // still
				batch.Lines = append(batch.Lines, describeEvent(e))
			}
		}
		if c.sendEvent(batch) != nil || c.r.Method == http.MethodHead || !awaitBatch(c.r.Context(), observer) {
			break
		}
	}
}

// awaitBatch reports false if the client has gone, or the broker has closed.
func awaitBatch(ctx context.Context, observer *warren.Observer) bool {
	silence, cancel := context.WithTimeout(ctx, longestSilence)
	defer cancel()
	select {
	case <-time.After(tailInterval):
	case <-ctx.Done():
	}
	return !errors.Is(observer.Wait(silence), warren.ErrClosed) && ctx.Err() == nil
}

// renewAccess lets a long call follow its user's permissions, and reports false if
// the user has been shut out.
func (c *call) renewAccess(filter *tailFilter) bool {
	if c.credentials != nil {
		c.user, _ = c.broker.Authenticate(*c.credentials)
		readable := frontend.Inspection.Readable(c.vhost, c.user.Name)
		filter.readable.Store(&readable)
	}
	return c.has(management) && c.mayEnter(c.vhost.Name())
}

func describeEvent(e warren.Event) tailLine {
	body := e.Delivery.BodyString()
	line := tailLine{
		Time: e.Time.UnixMilli(), Kind: e.Kind.String(), Exchange: e.Exchange, Key: e.RoutingKey, Queue: e.Queue, Queues: e.Queues,
		Detail: e.Reason.String() + e.Change, Body: strings.ToValidUTF8(body[:min(len(body), longestBody)], "\uFFFD"),
	}
	if deaths := e.Delivery.Deaths(); len(deaths) > 0 {
		if keys := deaths[len(deaths)-1].RoutingKeys; len(keys) > 0 && keys[0] != e.RoutingKey {
			line.PublishedKey = keys[0]
		}
	}
	return line
}
