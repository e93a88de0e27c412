package admin

import (
	"errors"
	"net/http"
)

// Faults has the two faults that only the program which serves the broker can
// bring about. Both must be set.
type Faults struct {
	// Drop cuts every client's connection without a word, and returns how many.
	Drop func() int
	// Reset makes the broker as it was when the program started.
	Reset func() error
}

// affected answers with how many connections, messages or consumers a fault hit.
type affected struct {
	Count int `json:"count"`
}

// fault serves a path only if the handler has faults.
func fault(serve func(*call) (any, error)) func(*call) (any, error) {
	return func(c *call) (any, error) {
		if c.options.Faults == nil {
			return nil, &problem{http.StatusNotFound, errNotFound.Kind, "faults are off: start warren serve with --faults, or set admin.Options.Faults"}
		}
		return serve(c)
	}
}

func (c *call) drop() (any, error)    { return affected{c.options.Faults.Drop()}, nil }
func (c *call) restart() (any, error) { return done, c.broker.Restart() }

func (c *call) reset() (any, error) {
	if _, err := c.clearFaults(); err != nil {
		return nil, err
	}
	return done, c.options.Faults.Reset()
}

func (c *call) block() (any, error) {
	c.blocking.Lock()
	defer c.blocking.Unlock()
	lifted := c.lift
	c.lift = c.broker.Faults().Block("low on memory")
	lifted() // so that one DELETE undoes any number of these
	return done, nil
}

func (c *call) unblock() (any, error) {
	c.blocking.Lock()
	defer c.blocking.Unlock()
	c.lift()
	return done, nil
}

func (c *call) clearFaults() (any, error) {
	c.broker.Faults().Clear()
	return done, nil
}

func (c *call) nack() (any, error) {
	r := affected{Count: 1}
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	if r.Count < 1 || r.Count > 1e9 {
		return nil, errors.New(`"count" must be from 1 to 1,000,000,000`)
	}
	c.broker.Faults().NackNext(r.Count)
	return done, nil
}

func (c *call) redeliver() (any, error) {
	q, err := c.queue()
	return affected{c.broker.Faults().Redeliver(q)}, err
}

func (c *call) cancel() (any, error) {
	var r struct {
		Tag string `json:"consumer_tag"`
	}
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	q, err := c.queue()
	return affected{c.broker.Faults().CancelConsumer(q, r.Tag)}, err
}
