package admin

import (
	"errors"
	"slices"

	"github.com/warren/warren/internal/record"
)

// topicPermissions returns those that fit the path.
func (c *call) topicPermissions() (all []record.TopicPermissions) {
	for _, p := range c.broker.TopicPermissions() {
		if c.allows("user", p.User) && c.allows("vhost", p.VirtualHost) && c.allows("name", p.VirtualHost) {
			all = append(all, record.FromTopicPermissions(p))
		}
	}
	return all
}

func (c *call) listTopicPermissions() (any, error) {
	if c.users() == nil && c.part("user") != "" {
		return nil, errNotFound
	}
	return orEmpty(c.topicPermissions()), nil
}

func (c *call) getTopicPermissions() (any, error) {
	if found := c.topicPermissions(); found != nil {
		return found, nil
	}
	return nil, errNotFound
}

func (c *call) putTopicPermissions() (any, error) {
	var r record.TopicPermissions
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	r.User, r.VirtualHost = c.part("user"), c.part("name")
	existed := c.topicPermissions() != nil // on any exchange, as in RabbitMQ
	return createdUnless(existed), missingIsBadRequest(r.Apply(c.broker))
}

// deleteTopicPermissions is for the path's exchange, or else for all.
func (c *call) deleteTopicPermissions() (_ any, err error) {
	found := c.topicPermissions()
	if found == nil {
		return nil, errNotFound
	}
	for _, p := range slices.DeleteFunc(found, func(p record.TopicPermissions) bool { return !c.allows("exchange", *p.Exchange) }) {
		err = errors.Join(err, c.broker.DeleteTopicPermissions(p.User, p.VirtualHost, *p.Exchange))
	}
	return done, err
}
