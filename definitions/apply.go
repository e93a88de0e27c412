package definitions

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// importer applies one file to one broker.
type importer struct {
	broker  *warren.Broker
	options Options
	version string
	report  Report
	item    item
	// absent holds the queues and exchanges that were skipped or wrong, so that
	// their bindings are not blamed for it.
	absent map[entity]bool
}

type entity struct{ kind, vhost, name string }

func apply(b *warren.Broker, f *file, o Options) (Report, error) {
	im := &importer{broker: b, options: o, version: f.version, absent: map[entity]bool{}}
	problems := slices.Clone(f.problems)
	for _, im.item = range f.items {
		if err := im.applyItem(); err != nil {
			problems = append(problems, im.item.remark(strings.TrimPrefix(err.Error(), "warren: ")))
		}
	}
	switch len(problems) {
	case 0:
		return im.report, nil
	case 1:
		return Report{}, errors.New(problems[0])
	}
	return Report{}, fmt.Errorf("%d problems:\n  %s", len(problems), strings.Join(problems, "\n  "))
}

func (im *importer) applyItem() error {
	switch section := im.item.section; {
	case section == "queues":
		return with(im, im.queue)
	case section == "exchanges":
		return with(im, im.exchange)
	case section == "bindings":
		return with(im, im.binding)
	case section == "policies":
		return with(im, im.policy)
	case section == "parameters":
		return with(im, im.parameter)
	case im.options.Confine:
		return nil
	case section == "vhosts":
		return with(im, im.virtualHost)
	case section == "users":
		return with(im, im.user)
	case section == "permissions":
		return with(im, func(r record.Permissions) error { return r.Apply(im.broker) })
	case section == "topic_permissions":
		return with(im, func(r record.Permissions) error {
			return im.skip("topic permissions of user '%s': they are not checked", r.User)
		})
	}
	return with(im, im.globalParameter)
}

// with decodes the item in hand, and gives it a virtual host if it needs one.
func with[T any](im *importer, apply func(T) error) error {
	var r T
	if err := record.Decode(im.item.json, &r); err != nil {
		return err
	}
	if placed, ok := any(&r).(interface{ Where() *string }); ok && (*placed.Where() == "" || im.options.Confine) {
		*placed.Where() = im.options.VirtualHost
	}
	return apply(r)
}

// note reports something in the item in hand that has no effect.
func (im *importer) note(format string, args ...any) {
	im.report.Skipped = append(im.report.Skipped, im.item.remark(fmt.Sprintf(format, args...)))
}

// skip is note as the last word on the item.
func (im *importer) skip(format string, args ...any) error {
	im.note(format, args...)
	return nil
}

func (im *importer) virtualHost(r record.VirtualHost) error {
	im.report.VirtualHosts = append(im.report.VirtualHosts, r.Name)
	return r.Apply(im.broker)
}

// Before 3.6, hashes were MD5 and exports did not say so.
var md5Version = regexp.MustCompile(`^3\.[0-5]\.`)

func (im *importer) user(r record.User) error {
	if r.HashAlgorithm == "" && md5Version.MatchString(im.version) {
		r.HashAlgorithm = warren.MD5
	}
	im.report.Users = append(im.report.Users, r.Name)
	if err := r.Apply(im.broker); err != nil || len(r.Limits) == 0 {
		return err
	}
	return im.skip("limits of user '%s': they are not enforced", r.Name)
}

// parameter is where RabbitMQ keeps operator policies, and plugins their settings.
type parameter struct {
	record.Place
	Component string          `json:"component"`
	Name      string          `json:"name"`
	Value     json.RawMessage `json:"value"`
}

const operatorPolicy = "operator_policy"

func (im *importer) parameter(r parameter) error {
	if r.Component != operatorPolicy {
		return im.skip("%s '%s': not implemented", r.Component, r.Name)
	}
	if r.Value == nil {
		return record.Missing("value")
	}
	var p record.Policy
	if err := record.Decode(r.Value, &p); err != nil {
		return err
	}
	p.Place, p.Name, p.Operator = r.Place, r.Name, true
	return im.policy(p)
}

func (im *importer) globalParameter(r parameter) error {
	if slices.Contains([]string{"cluster_name", "cluster_tags", "internal_cluster_id"}, r.Name) {
		return nil // these only label the server that exported the file
	}
	return im.skip("global parameter '%s': not implemented", r.Name)
}

func (im *importer) policy(r record.Policy) error {
	idle := slices.DeleteFunc(slices.Sorted(maps.Keys(r.Definition)), func(key string) bool {
		return !strings.HasPrefix(key, "ha-") && !strings.HasPrefix(key, "federation-")
	})
	for _, key := range idle {
		delete(r.Definition, key)
	}
	if len(idle) > 0 {
		im.note("%s in policy '%s': mirroring and federation have no effect", strings.Join(idle, ", "), r.Name)
		if len(r.Definition) == 0 {
			return nil
		}
	}
	im.report.Policies++
	return r.Apply(im.broker)
}

func (im *importer) queue(r record.Queue) error {
	e := entity{record.ToQueue, r.VirtualHost, r.Name}
	if strings.HasPrefix(r.Name, reservedPrefix) {
		im.absent[e] = true
		return im.skip("queue '%s': only the broker may name a queue so", r.Name)
	}
	return im.declared(e, r.Apply(im.broker), &im.report.Queues)
}

const reservedPrefix = "amq."

func (im *importer) exchange(r record.Exchange) error {
	e := entity{record.ToExchange, r.VirtualHost, r.Name}
	err := r.Apply(im.broker)
	switch {
	case r.Name == "" && r.Type == warren.Direct:
		return nil // the default exchange
	case errors.Is(err, warren.ErrAccessRefused):
		im.absent[e] = true
		return im.skip("exchange '%s': only the broker may name an exchange so", r.Name)
	case errors.Is(err, warren.ErrNotImplemented) && r.Type != "x-delayed-message":
		im.absent[e] = true
		return im.skip("exchange '%s': the plugin type %s is not implemented", r.Name, r.Type)
	}
	return im.declared(e, err, &im.report.Exchanges)
}

// declared takes the broker's verdict on a queue or an exchange.
func (im *importer) declared(e entity, err error, count *int) error {
	var refusal *warren.Error
	errors.As(err, &refusal)
	switch {
	case err == nil:
		*count++
		return nil
	case errors.Is(err, warren.ErrConflict) || errors.Is(err, warren.ErrAccessRefused):
		return im.skip("the existing %s stays as it is: %s", e.kind, refusal.Text)
	}
	if im.absent[e] = true; errors.Is(err, warren.ErrNotImplemented) {
		return im.skip("%s", refusal.Text)
	}
	return err
}

func (im *importer) binding(r record.Binding) error {
	for _, end := range []entity{{record.ToExchange, r.VirtualHost, r.Source}, {r.DestinationType, r.VirtualHost, r.Destination}} {
		if im.absent[end] {
			return im.skip("binding from '%s' to '%s': %s '%s' was skipped", r.Source, r.Destination, end.kind, end.name)
		}
	}
	if r.Source == "" && r.DestinationType == record.ToQueue && r.RoutingKey == r.Destination {
		return nil // every queue has this one
	}
	im.report.Bindings++
	return r.Apply(im.broker)
}
