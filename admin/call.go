package admin

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// call is one request. What serves it returns a value to send as JSON, a status
// or a document.
type call struct {
	broker *warren.Broker
	w      http.ResponseWriter
	r      *http.Request
	parts  []string            // of the path: names and values in turn
	vhost  *warren.VirtualHost // if the path names one

	user        warren.User
	credentials *warren.Credentials // nil if the application guards the handler
	connection  *warren.Connection  // once the call has needed a channel
}

type status int

// answered means that the response has been written.
const answered status = 0

func createdUnless(existed bool) status {
	if existed {
		return http.StatusNoContent
	}
	return http.StatusCreated
}

const done status = http.StatusNoContent

type document struct {
	contentType string
	content     []byte
}

// A failed write means that the client has gone, so there is nobody to tell.
func (c *call) respond(result any, err error) {
	if err != nil {
		p := problemOf(err).fitted(c.r)
		c.writeJSON(p.status, p)
		return
	}
	switch r := result.(type) {
	case status:
		if r != answered {
			c.w.WriteHeader(int(r))
		}
	case document:
		c.w.Header().Set("Content-Type", r.contentType)
		_, _ = c.w.Write(r.content)
	default:
		c.writeJSON(http.StatusOK, c.columns(result))
	}
}

func (c *call) writeJSON(code int, value any) {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.WriteHeader(code)
	_ = json.NewEncoder(c.w).Encode(value)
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
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, int64(limit)))
	switch {
	case err != nil || len(body) == 0:
		return err
	case !json.Valid(body):
		return fmt.Errorf("the body is not JSON: %w", json.Unmarshal(body, into))
	}
	return record.Decode(body, into)
}

// channel acts as the call's user, so the broker checks the permissions.
func (c *call) channel() (_ *warren.Channel, err error) {
	c.connection, err = c.broker.Connect(&warren.ConnectOptions{VirtualHost: c.vhost.Name(), Credentials: c.credentials, Label: ownLabel})
	if err != nil {
		return nil, err
	}
	return c.connection.Channel(nil)
}

const ownLabel = "management API"

func (c *call) hangUp() {
	if c.connection != nil {
		c.connection.Close()
	}
}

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
