package admin

import (
	"errors"
	"net/http"

	"github.com/warren/warren"
)

type verdict struct {
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

func (c *call) verdict(err error) (any, error) {
	if err != nil {
		return stream(func() { c.writeJSON(http.StatusServiceUnavailable, verdict{"failed", problemOf(err).Reason}) }), nil
	}
	return verdict{Status: "ok"}, nil
}

func (c *call) checkOpen() (any, error) {
	if _, err := c.broker.VirtualHost(warren.DefaultVirtualHost); errors.Is(err, warren.ErrClosed) {
		return c.verdict(err)
	}
	return c.verdict(nil)
}

func (c *call) checkAlarms() (any, error) {
	if c.broker.Totals().Blocked {
		return c.verdict(errors.New("resource alarm(s) in effect: publishers are blocked"))
	}
	return c.checkOpen()
}
