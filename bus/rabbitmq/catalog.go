package rabbitmq

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/internal/transport"
)

// AMQP cannot list queues or bindings, so the buses keep a catalog of their own. It
// is one JSON message in a queue, read and replaced under that queue's lock.
const catalogQueue = "bus.catalog"

// catalog has the patterns of each queue, by name.
type catalog struct {
	Groups map[string][]string `json:"groups"`
	Aside  map[string][]string `json:"aside"`
}

func isListed(kind transport.Kind) bool { return kind == transport.Group || kind == transport.Aside }

func (c catalog) of(kind transport.Kind) map[string][]string {
	if kind == transport.Aside {
		return c.Aside
	}
	return c.Groups
}

// Like the next two, add reports whether it has changed anything.
func (c catalog) add(q transport.Queue) bool {
	before, listed := c.of(q.Kind)[q.Name]
	after := slices.Compact(slices.Sorted(slices.Values(slices.Concat(before, q.Patterns))))
	c.of(q.Kind)[q.Name] = after
	return !listed || len(after) > len(before)
}

func (c catalog) remove(q transport.Queue) bool {
	_, listed := c.of(q.Kind)[q.Name]
	delete(c.of(q.Kind), q.Name)
	return listed
}

func (c catalog) removePattern(queue, pattern string) bool {
	i := slices.Index(c.Groups[queue], pattern)
	if i >= 0 {
		c.Groups[queue] = slices.Delete(c.Groups[queue], i, i+1)
	}
	return i >= 0
}

func (c catalog) merge(other catalog) {
	for _, kind := range []transport.Kind{transport.Group, transport.Aside} {
		for name, patterns := range other.of(kind) {
			c.add(transport.Queue{Name: name, Kind: kind, Patterns: patterns})
		}
	}
}

func (t *broker) List(ctx context.Context, kind transport.Kind) (queues []transport.Queue, err error) {
	err = t.updateCatalog(ctx, func(c catalog) bool {
		queues = nil
		for _, name := range slices.Sorted(maps.Keys(c.of(kind))) {
			queues = append(queues, transport.Queue{Name: name, Kind: kind, Patterns: c.of(kind)[name]})
		}
		return false
	})
	return queues, err
}

// updateCatalog stores what change has made of the catalog, if it returns true. It
// may call it again, after a lost connection.
func (t *broker) updateCatalog(ctx context.Context, change func(catalog) bool) error {
	for {
		lock, err := t.Lock(ctx, catalogQueue)
		if err != nil {
			return err
		}
		err = t.updateCatalogLocked(ctx, change)
		held := lock.Held()
		lock.Release()
		switch {
		case hasCode(err, amqp.NotFound):
			if err := t.declareLasting(ctx, catalogQueue, delayQueue(0)); err != nil {
				return err
			}
		case held && !errors.Is(err, bus.ErrInterrupted):
			return err
		}
	}
}

func (t *broker) updateCatalogLocked(ctx context.Context, change func(catalog) bool) error {
	c, err := t.newConsumer(ctx, t.consuming, catalogQueue, true)
	if err != nil {
		return err
	}
	defer c.requeueAll()
	var versions []transport.Delivery // there are two after a crash between the steps below
	err = c.each(ctx, largestPrefetch, func(d transport.Delivery) bool {
		versions = append(versions, d)
		return true
	})
	if err != nil {
		return err
	}
	current, requeued := catalog{map[string][]string{}, map[string][]string{}}, false
	for _, d := range versions {
		var version catalog
		if json.Unmarshal(d.Body(), &version) == nil {
			current.merge(version)
		}
		requeued = requeued || d.(*delivery).returns() >= 2
	}
	changed := change(current)
	if !changed && !requeued && len(versions) < 2 {
		return nil
	}
	if !changed { // a fresh copy stays clear of a policy's delivery limit, but is not worth a wait
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Second)
		defer cancel()
	}
	body, err := json.Marshal(current)
	if err == nil { // at most once, since the lock may be lost by the time of another try
		err = t.Send(ctx, catalogQueue, transport.Message{ContentType: "application/json", Body: body, AtMostOnce: true})
	}
	if err != nil && changed {
		return err
	}
	if err == nil {
		for _, d := range versions {
			_ = d.Ack() // if it fails, the lock is lost too, and all is done again
		}
	}
	return nil
}
