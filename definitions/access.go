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
	if r.Tracing || r.Nested.Protected {
		im.note("tracing or protection from deletion of vhost '%s': not implemented", r.Name)
	}
	im.report.VirtualHosts = append(im.report.VirtualHosts, r.Name)
	return record.VirtualHost{Name: r.Name, Metadata: record.Metadata{
		Description: cmp.Or(r.Description, r.Nested.Description), DefaultQueueType: r.Nested.DefaultQueueType,
	}}.Apply(im.broker)
}

// Before 3.6, hashes were MD5 and exports did not say so.
var md5Version = regexp.MustCompile(`^3\.[0-5]\.`)

func (im *importer) user(r record.User) error {
	if r.HashAlgorithm == "" && md5Version.MatchString(im.item.file.version) {
		r.HashAlgorithm = warren.MD5
	}
	if len(r.Limits) > 0 {
		im.note("limits of user '%s': they are not enforced", r.Name)
		r.Limits = nil
	}
	im.report.Users = append(im.report.Users, r.Name)
	unusable, err := r.Set(im.broker)
	if unusable {
		im.note("password hash of user '%s': no password has it, so the user cannot log in", r.Name)
	}
	return err
}

func (im *importer) permissions(r record.Permissions) error {
	if _, err := im.find(r.Place); err != nil {
		return err
	}
	err := r.Apply(im.broker)
	if errors.Is(err, warren.ErrNotFound) {
		return im.blameOnce(entity{section: "users", name: r.User}, err)
	}
	return err
}

func (im *importer) topicPermissions(r record.Permissions) error {
	return im.skip("topic permissions of user '%s': they are not checked", r.User)
}
