package admin

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/record"
)

// call is one request. What serves it returns a value to send as JSON, a status,
// a document or a stream.
type call struct {
	*handler
	w        http.ResponseWriter
	r        *http.Request
	body     limitedBody
	out      limitedWriter
	cleanups []func()
	bus      *bus.Bus            // or nil
	parts    []string            // of the path: names and values in turn
	vhost    *warren.VirtualHost // if the path names one

	user        warren.User
	credentials *warren.Credentials // nil if the application guards the handler
}

// atEnd has f run once the call has been answered.
func (c *call) atEnd(f func()) { c.cleanups = append(c.cleanups, f) }

func (c *call) end() {
	for _, f := range slices.Backward(c.cleanups) {
		f()
	}
	if c.body.hasSlot {
		c.body.slots.release()
	}
}

// part returns a named part of the path, or "".
func (c *call) part(name string) string {
	for i := 0; i < len(c.parts); i += 2 {
		if c.parts[i] == name {
			return c.parts[i+1]
		}
	}
	return ""
}

// allows reports whether the path has that value for a part, or has no such part.
func (c *call) allows(part, value string) bool { return c.part(part) == "" || c.part(part) == value }

func (c *call) flag(name string) bool { return c.r.URL.Query().Get(name) == "true" }

// largestBody is the limit for all requests but a publish and an import.
const largestBody = 1 << 20

// read decodes the request's body. An empty one leaves into as it is.
func read[T any](c *call, into *T, limit int) error {
	body, err := io.ReadAll(http.MaxBytesReader(c.w, &c.body, int64(limit)))
	if err != nil || len(body) == 0 {
		return err
	}
	err = record.Decode(body, into)
	if err != nil && !json.Valid(body) {
		return fmt.Errorf("the body is not JSON: %w", err)
	}
	return err
}

// channel acts as the call's user, so the broker checks the permissions.
func (c *call) channel() (*warren.Channel, error) {
	options := &warren.ConnectOptions{VirtualHost: c.vhost.Name(), Credentials: c.credentials, Label: ownLabel}
	frontend.Management.IgnoreLimits(options)
	connection, err := c.broker.Connect(options)
	if err != nil {
		return nil, err
	}
	c.atEnd(func() { connection.Close() })
	return connection.Channel(nil)
}

const ownLabel = "management API"

// only returns the one item of a list that the path has narrowed down.
func only[T any](items []T, err error) (any, error) {
	if err == nil && len(items) == 0 {
		err = errNotFound
	}
	if err != nil {
		return nil, err
	}
	return items[0], nil
}

// withBody decodes the request's body, and opens a channel to act on it.
func withBody[T any](c *call, into *T) (*warren.Channel, error) {
	if err := read(c, into, largestBody); err != nil {
		return nil, err
	}
	return c.channel()
}
