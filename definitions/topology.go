package definitions

import (
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/queuetype"
	"github.com/warren/warren/internal/rabbit"
	"github.com/warren/warren/internal/record"
)

const reservedPrefix = "amq."

func (im *importer) queue(r record.Queue) error {
	v, err := im.find(r.Place)
	if err != nil {
		return err
	}
	e, options := entity{"queues", r.VirtualHost, r.Name}, r.Options()
	_, missing := v.Queue(r.Name)
	switch {
	case strings.HasPrefix(r.Name, reservedPrefix):
		return im.skipWithBindings(e, "queue '%s': only the broker may name a queue so", r.Name)
	case im.release.DeniesTransientQueues && !options.Durable && missing != nil && !im.item.file.own:
		return im.skipWithBindings(e, "queue '%s': RabbitMQ %s denies queues that are not durable", r.Name, im.release.Name)
	}
	if r.Arguments[queuetype.Type.Name] == "" && im.item.file.release().EmptyTypeIsDefault {
		delete(r.Arguments, queuetype.Type.Name)
	}
	err = r.Apply(im.broker)
	if q, _ := v.Queue(r.Name); err == nil && q != nil {
		im.noteIneffective(r, q)
	}
	return im.declared(e, "queue", err, &im.report.Queues)
}

// noteIneffective names what the file says of a queue in vain.
func (im *importer) noteIneffective(r record.Queue, q *warren.Queue) {
	if r.Type != "" && r.Arguments[queuetype.Type.Name] == nil {
		if made := q.Info().Type; made != r.Type {
			im.note(`"type" of queue '%s': as in RabbitMQ, only the argument x-queue-type counts, so it is %s`, r.Name, made)
		}
	}
	for _, key := range im.release.UnknownPolicyKeys {
		if r.Arguments["x-"+key] != nil {
			im.note("x-%s of queue '%s': it has no effect in RabbitMQ %s", key, r.Name, im.release.Name)
		}
	}
}

func (im *importer) exchange(r record.Exchange) error {
	if _, err := im.find(r.Place); err != nil {
		return err
	}
	e := entity{"exchanges", r.VirtualHost, r.Name}
	err := r.Apply(im.broker)
	switch {
	case r.Name == "" && r.Type == warren.Direct:
		return nil // the default exchange
	case errors.Is(err, warren.ErrAccessRefused):
		return im.skipWithBindings(e, "exchange '%s': only the broker may name an exchange so", r.Name)
	case errors.Is(err, warren.ErrNotImplemented) && r.Type != delayedType:
		return im.skipWithBindings(e, "exchange '%s': the plugin type %s is not implemented", r.Name, r.Type)
	case errors.Is(err, warren.ErrInvalid) && r.Type == delayedType && r.Arguments["x-delayed-type"] == nil:
		return record.Missing("x-delayed-type")
	}
	return im.declared(e, "exchange", err, &im.report.Exchanges)
}

const delayedType = "x-delayed-message"

func (im *importer) skipWithBindings(e entity, format string, args ...any) error {
	im.skipped[e] = true
	return im.skip(format, args...)
}

// declared takes the broker's verdict on a queue or an exchange.
func (im *importer) declared(e entity, kind string, err error, count *int) error {
	var refusal *warren.Error
	switch {
	case err == nil:
		*count++
		return nil
	case !errors.As(err, &refusal):
		return err
	case errors.Is(err, warren.ErrConflict) || errors.Is(err, warren.ErrAccessRefused):
		return im.skip("the existing %s stays as it is: %s", kind, refusal.Text)
	case errors.Is(err, warren.ErrNotImplemented):
		return im.skipWithBindings(e, "%s", refusal.Text)
	case errors.Is(err, warren.ErrInvalid) && refusal.Code == rabbit.InternalError:
		// RabbitMQ too passes over what needs a deprecated feature.
		return im.skipWithBindings(e, "%s '%s': %s", kind, e.name, strings.ReplaceAll(refusal.Text, "\n", " "))
	}
	return err
}

func (im *importer) binding(r record.Binding) error {
	v, err := im.find(r.Place)
	if err != nil {
		return err
	}
	for _, end := range [][2]string{{record.ToExchange, r.Source}, {r.DestinationType, r.Destination}} {
		kind, name := end[0], end[1]
		e := entity{kind + "s", r.VirtualHost, name}
		switch missing := lookUp(v, kind, name); {
		case !errors.Is(missing, warren.ErrNotFound):
		case im.skipped[e]:
			return im.skip("binding from '%s' to '%s': %s '%s' was skipped", r.Source, r.Destination, kind, name)
		case im.isBlamed(e):
			return errKnockOn
		case im.item.file.mayLeaveOut(kind, name):
			return im.skip("binding from '%s' to '%s': the export leaves out %s '%s'", r.Source, r.Destination, kind, name)
		case len(im.report.VirtualHosts) > 0:
			return im.unlessPlaced(missing)
		}
	}
	if r.Source == "" && r.DestinationType == record.ToQueue && r.RoutingKey == r.Destination {
		return nil // every queue has this one
	}
	im.report.Bindings++
	err = r.Apply(im.broker)
	if errors.Is(err, warren.ErrInvalid) && !im.has("routing_key") && strings.Contains(err.Error(), "binding key") {
		return fmt.Errorf("%w (%w)", err, record.Missing("routing_key"))
	}
	return err
}

func lookUp(v *warren.VirtualHost, kind, name string) (err error) {
	switch kind {
	case record.ToQueue:
		_, err = v.Queue(name)
	case record.ToExchange:
		_, err = v.Exchange(name)
	}
	return err
}

// mayLeaveOut reports whether a binding's end may be missing by no fault of the
// file. RabbitMQ exports all bindings, but not exclusive queues, internal
// exchanges or those of its plugins.
func (f *file) mayLeaveOut(kind, name string) bool {
	return f.exported || strings.HasPrefix(name, "amq.rabbitmq.") || kind == record.ToQueue && strings.HasPrefix(name, reservedPrefix)
}
