package admin

import (
	"errors"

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

// allows reports whether the path has that value for a part, or has no such part.
func (c *call) allows(part, value string) bool { return c.part(part) == "" || c.part(part) == value }

func (c *call) listUsers() (any, error) {
	return list(c, c.users(), func(u *record.User) string { return u.Name })
}

func (c *call) getUser() (any, error)    { return only(c.users(), nil) }
func (c *call) deleteUser() (any, error) { return done, c.broker.DeleteUser(c.part("user")) }

// putUser keeps the password of a user who exists, unless the body has one.
func (c *call) putUser() (any, error) {
	var body struct {
		record.User
		PasswordHash *string `json:"password_hash"`
	}
	if err := read(c, &body, largestBody); err != nil {
		return nil, err
	}
	r, existing := body.User, c.users()
	switch r.Name = c.part("user"); {
	case r.Tags == nil:
		return nil, record.Missing("tags")
	case body.PasswordHash != nil:
		r.PasswordHash = *body.PasswordHash
	case r.Password != "":
	case existing == nil:
		return nil, errors.New(`a new user needs a "password" or a "password_hash"`)
	default:
		r.PasswordHash, r.HashAlgorithm = existing[0].PasswordHash, existing[0].HashAlgorithm
	}
	return createdUnless(existing != nil), r.Apply(c.broker)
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
	existing, err := c.chosenPermissions()
	if err != nil {
		return nil, errors.New("vhost_or_user_not_found")
	}
	r.User, r.VirtualHost = c.part("user"), c.vhost.Name()
	return createdUnless(len(existing) > 0), r.Apply(c.broker)
}

func (c *call) deletePermissions() (any, error) {
	if _, err := c.getPermissions(); err != nil {
		return nil, err
	}
	return done, c.broker.DeletePermissions(c.part("user"), c.vhost.Name())
}
