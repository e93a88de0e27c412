package admin

import (
	"errors"
	"maps"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// users returns the one that the path names, or else all.
func (c *call) users() (all []record.User) {
	for _, u := range c.broker.Users() {
		if c.allows("user", u.Name) {
			all = append(all, record.FromUser(u, c.broker.UserLimits(u.Name)))
		}
	}
	return all
}

func (c *call) listUsers() (any, error) {
	return list(c, c.users(), func(u *record.User) string { return u.Name })
}

func (c *call) getUser() (any, error)    { return only(c.users(), nil) }
func (c *call) deleteUser() (any, error) { return done, c.broker.DeleteUser(c.part("user")) }

func (c *call) listUsersWithoutPermissions() (any, error) {
	permitted := map[string]bool{}
	for _, p := range c.broker.Permissions() {
		permitted[p.User] = true
	}
	return orEmpty(slices.DeleteFunc(c.users(), func(u record.User) bool { return permitted[u.Name] })), nil
}

// deleteUsers passes over names that are no user's.
func (c *call) deleteUsers() (any, error) {
	var r struct {
		Users []string `json:"users"`
	}
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	if r.Users == nil {
		return nil, record.Missing("users")
	}
	for _, name := range r.Users {
		if err := c.broker.DeleteUser(name); err != nil && !errors.Is(err, warren.ErrNotFound) {
			return nil, err
		}
	}
	return done, nil
}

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
	if !maps.Equal(r.Limits, record.Limits(c.broker.UserLimits(r.Name))) && len(r.Limits) > 0 {
		return nil, errors.New("the limits of a user are set under /api/user-limits")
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
	return createdUnless(existed), missingIsBadRequest(r.Apply(c.broker))
}

func (c *call) deletePermissions() (any, error) {
	if _, err := c.getPermissions(); err != nil {
		return nil, err
	}
	return done, c.broker.DeletePermissions(c.part("user"), c.vhost.Name())
}
