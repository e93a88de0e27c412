package admin

import (
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// This file serves the limits of virtual hosts and users. Those of the handler
// itself are in limits.go.

type limitsOf struct {
	VirtualHost string        `json:"vhost,omitempty"`
	User        string        `json:"user,omitempty"`
	Value       warren.Limits `json:"value"`
}

func (c *call) limit() warren.Limit { return warren.Limit(c.part("limit")) }

// putLimit gives set the limit that the path names, and the body's value.
func (c *call) putLimit(set func(warren.Limit, int) error) (any, error) {
	var r struct {
		Value *int `json:"value"`
	}
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	if r.Value == nil {
		return nil, record.Missing("value")
	}
	return done, set(c.limit(), *r.Value)
}

func (c *call) listVirtualHostLimits() (any, error) {
	all := []limitsOf{}
	for _, v := range c.countedHosts() {
		if limits := v.Limits(); len(limits) > 0 {
			all = append(all, limitsOf{VirtualHost: v.Name(), Value: limits})
		}
	}
	return all, nil
}

func (c *call) putVirtualHostLimit() (any, error)    { return c.putLimit(c.vhost.SetLimit) }
func (c *call) deleteVirtualHostLimit() (any, error) { return done, c.vhost.DeleteLimit(c.limit()) }

// listUserLimits shows a user without the monitoring tag only its own.
func (c *call) listUserLimits() (any, error) {
	if err := c.checkOwnName(); err != nil {
		return nil, err
	}
	all, users := []limitsOf{}, c.users()
	if users == nil && c.part("user") != "" {
		return nil, errNotFound
	}
	for _, u := range users {
		if len(u.Limits) > 0 && (c.has(monitoring) || u.Name == c.user.Name) {
			all = append(all, limitsOf{User: u.Name, Value: warren.Limits(u.Limits)})
		}
	}
	return all, nil
}

func (c *call) putUserLimit() (any, error) {
	return c.putLimit(func(limit warren.Limit, most int) error {
		return missingIsBadRequest(c.broker.SetUserLimit(c.part("user"), limit, most))
	})
}

func (c *call) deleteUserLimit() (any, error) {
	return done, c.broker.DeleteUserLimit(c.part("user"), c.limit())
}

// missingIsBadRequest is for the paths on which RabbitMQ answers so.
func missingIsBadRequest(err error) error {
	if errors.Is(err, warren.ErrNotFound) {
		return badRequest(problemOf(err).Reason)
	}
	return err
}
