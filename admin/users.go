package admin

import (
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// users returns the one that the path names, or else all.
func (c *call) users() (all []record.User) {
	for _, u := range c.broker.Users() {
		if c.allows("user", u.Name) {
			all = append(all, record.FromUser(u))
		}
	}
	return all
}

func (c *call) listUsers() (any, error) {
	return list(c, c.users(), func(u *record.User) string { return u.Name })
}

func (c *call) getUser() (any, error)    { return only(c.users(), nil) }
func (c *call) deleteUser() (any, error) { return done, c.broker.DeleteUser(c.part("user")) }

// putUser, as in RabbitMQ, leaves a user with no password unless the body has one.
func (c *call) putUser() (any, error) {
	var r record.User
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	r.Name = c.part("user")
	if r.Tags == nil {
		return nil, record.Missing("tags")
	}
	existed := c.users() != nil
	return createdUnless(existed), r.Apply(c.broker)
}

func (c *call) chosenPermissions() (all []record.Permissions, _ error) {
	if c.users() == nil && c.part("user") != "" {
		return nil, errNotFound
	}
	for _, p := range c.broker.Permissions() {
		if c.allows("user", p.User) && c.allows("vhost", p.VirtualHost) {
			all = append(all, record.FromPermissions(p))
		}
	}
	return orEmpty(all), nil
}

func (c *call) listPermissions() (any, error) { return c.chosenPermissions() }
func (c *call) getPermissions() (any, error)  { return only(c.chosenPermissions()) }

func (c *call) putPermissions() (any, error) {
	var r record.Permissions
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	r.User, r.VirtualHost = c.part("user"), c.part("name")
	existed := c.hasPermissions(r.User, r.VirtualHost)
	err := r.Apply(c.broker)
	if errors.Is(err, warren.ErrNotFound) {
		err = badRequest(problemOf(err).Reason)
	}
	return createdUnless(existed), err
}

func (c *call) deletePermissions() (any, error) {
	if _, err := c.getPermissions(); err != nil {
		return nil, err
	}
	return done, c.broker.DeletePermissions(c.part("user"), c.vhost.Name())
}
