package definitions

import (
	"cmp"
	"errors"
	"regexp"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// This file imports virtual hosts, users and permissions.

func (im *importer) virtualHost(r record.VirtualHost) error {
	if r.DefaultQueueType != "" && r.Nested.DefaultQueueType == "" && r.DefaultQueueType != warren.Classic && r.DefaultQueueType != record.Undefined {
		im.note(`"default_queue_type" of vhost '%s': as in RabbitMQ, it counts only inside "metadata"`, r.Name)
	}
	if r.Nested.Protected {
		im.note("protection from deletion of vhost '%s': not implemented", r.Name)
	}
	im.report.VirtualHosts = append(im.report.VirtualHosts, r.Name)
	if r.Tags == nil {
		r.Tags = r.Nested.Tags
	}
	return record.VirtualHost{Name: r.Name, Tracing: r.Tracing, Metadata: record.Metadata{
		Description: cmp.Or(r.Description, r.Nested.Description), DefaultQueueType: r.Nested.DefaultQueueType, Tags: r.Tags,
	}}.Apply(im.broker)
}

// Before 3.6, hashes were MD5 and exports did not say so.
var md5Version = regexp.MustCompile(`^3\.[0-5]\.`)

func (im *importer) user(r record.User) error {
	if r.HashAlgorithm == "" && md5Version.MatchString(im.item.file.version) {
		r.HashAlgorithm = warren.MD5
	}
	im.report.Users = append(im.report.Users, r.Name)
	unusable, err := r.Set(im.broker)
	if unusable {
		im.note("password hash of user '%s': no password has it, so the user cannot log in", r.Name)
	}
	if err != nil {
		return err
	}
	return r.Limits.Each(func(limit warren.Limit, most int) error { return im.broker.SetUserLimit(r.Name, limit, most) })
}

func (im *importer) permissions(r record.Permissions) error {
	return im.grant(r.Place, r.User, r.Apply)
}

func (im *importer) topicPermissions(r record.TopicPermissions) error {
	return im.grant(r.Place, r.User, r.Apply)
}

func (im *importer) grant(place record.Place, user string, apply func(*warren.Broker) error) error {
	if _, err := im.find(place); err != nil {
		return err
	}
	err := apply(im.broker)
	if errors.Is(err, warren.ErrNotFound) {
		return im.blameOnce(entity{section: "users", name: user}, err)
	}
	return err
}
