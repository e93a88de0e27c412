package definitions

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbit"
	"github.com/warren/warren/internal/record"
)

// importer applies files to one broker.
type importer struct {
	broker  *warren.Broker
	release *rabbit.Release
	options Options
	report  Report

	item   item                       // the one in hand
	fields map[string]json.RawMessage // of that item
	// skipped holds the queues and exchanges whose bindings are skipped with them.
	skipped map[entity]bool
	// blamed holds what a problem has been listed for, so that whatever needs it is
	// not listed too. An entity here has no virtual host, which may be the very
	// fault, and with no name it stands for all of its section.
	blamed map[entity]bool
	// queueLimits are set last.
	queueLimits map[*warren.VirtualHost]int
}

type entity struct{ section, vhost, name string }

// errKnockOn is the failure of an item that needs something which is blamed.
var errKnockOn = errors.New("follows from another problem")

func newImporter(b *warren.Broker, o Options) *importer {
	return &importer{
		broker: b, release: releaseOf(b), options: o,
		skipped: map[entity]bool{}, blamed: map[entity]bool{}, queueLimits: map[*warren.VirtualHost]int{},
	}
}

func (im *importer) apply(files []*file) (Report, error) {
	var problems []string
	for _, f := range files {
		for _, im.item = range f.items {
			err := im.applyItem()
			if err == nil {
				continue
			}
			var name string
			_ = json.Unmarshal(im.fields["name"], &name) // "" if it has none
			im.blamed[entity{section: im.item.section, name: name}] = true
			if !errors.Is(err, errKnockOn) {
				problems = append(problems, im.item.remark(strings.TrimPrefix(err.Error(), "warren: ")))
			}
		}
	}
	for v, most := range im.queueLimits {
		if err := v.SetLimit(warren.MaxQueues, most); err != nil {
			return Report{}, err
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

// section is one of a file's lists.
type section struct {
	name     string
	required []string // the fields that have no default
	global   bool     // it is about more than one virtual host
	apply    func(*importer) error
}

// sections are in the order in which they are applied.
var sections = []section{
	{"vhosts", []string{"name"}, true, with((*importer).virtualHost)},
	{"users", []string{"name"}, true, with((*importer).user)},
	{"permissions", []string{"user", "configure", "write", "read"}, true, with((*importer).permissions)},
	{"topic_permissions", []string{"user", "exchange", "write", "read"}, true, with((*importer).topicPermissions)},
	{"global_parameters", []string{"name"}, true, with((*importer).globalParameter)},
	{"parameters", []string{"component", "name"}, false, with((*importer).parameter)},
	{"policies", []string{"name", "pattern", "definition"}, false, with((*importer).policy)},
	{"exchanges", []string{"name", "type"}, false, with((*importer).exchange)},
	{"queues", []string{"name"}, false, with((*importer).queue)},
	{"bindings", []string{"source", "destination", "destination_type"}, false, with((*importer).binding)},
}

func sectionIndex(name string) int {
	return slices.IndexFunc(sections, func(s section) bool { return s.name == name })
}

func (im *importer) applyItem() error {
	s := sections[sectionIndex(im.item.section)]
	im.fields = nil
	switch {
	case im.item.index == wholeSection:
		return fmt.Errorf("%q must be a list", s.name)
	case s.global && im.options.Confine:
		return nil
	}
	if err := record.Decode(im.item.json, &im.fields); err != nil {
		return err
	}
	// Package json would take "Durable" for "durable", which RabbitMQ does not.
	maps.DeleteFunc(im.fields, func(key string, value json.RawMessage) bool {
		return key != strings.ToLower(key) || string(value) == "null"
	})
	if missing := slices.DeleteFunc(slices.Clone(s.required), im.has); len(missing) > 0 {
		return record.Missing(missing...)
	}
	return s.apply(im)
}

func (im *importer) has(field string) bool { return im.fields[field] != nil }

// with decodes the item in hand, and gives it a virtual host if it needs one.
func with[T any](apply func(*importer, T) error) func(*importer) error {
	return func(im *importer) error {
		var r T
		data, _ := json.Marshal(im.fields) // they were parsed from JSON
		if err := record.Decode(data, &r); err != nil {
			return err
		}
		if placed, ok := any(&r).(interface{ Where() *string }); ok && (*placed.Where() == "" || im.options.Confine) {
			*placed.Where() = im.options.VirtualHost
		}
		return apply(im, r)
	}
}

// find returns the virtual host that the item in hand is for.
func (im *importer) find(place record.Place) (*warren.VirtualHost, error) {
	v, err := im.broker.VirtualHost(place.VirtualHost)
	if errors.Is(err, warren.ErrNotFound) {
		err = im.blameOnce(entity{section: "vhosts", name: place.VirtualHost}, im.unlessPlaced(err))
	}
	return v, err
}

// unlessPlaced adds to the error for something that was not found that the item
// in hand names no virtual host.
func (im *importer) unlessPlaced(err error) error {
	if im.has("vhost") || im.options.Confine {
		return err
	}
	return fmt.Errorf("%w (%w)", err, record.Missing("vhost"))
}

func (im *importer) isBlamed(e entity) bool {
	return im.blamed[entity{section: e.section, name: e.name}] || im.blamed[entity{section: e.section}]
}

// blameOnce returns err for the first item that misses e.
func (im *importer) blameOnce(e entity, err error) error {
	if im.isBlamed(e) {
		return errKnockOn
	}
	im.blamed[e] = true
	return err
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
