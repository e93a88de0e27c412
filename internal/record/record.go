// Package record is RabbitMQ's JSON for the things that a broker is configured
// with. Definitions files and the management API share it.
package record

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren"
)

// Missing returns the error for fields that must be there.
func Missing(fields ...string) error {
	if len(fields) == 1 {
		return fmt.Errorf("%q is missing", fields[0])
	}
	return fmt.Errorf(`"%s" are missing`, strings.Join(fields, `" and "`))
}

func required(field, value string) error {
	if value == "" {
		return Missing(field)
	}
	return nil
}

// VirtualHost is one of "vhosts".
type VirtualHost struct {
	Name string `json:"name"`
	Metadata
	Nested  Metadata `json:"metadata"` // where RabbitMQ's exports have it
	Tracing *Bool    `json:"tracing,omitzero"`
}

// Metadata is a virtual host's options.
type Metadata struct {
	Description      string           `json:"description"`
	DefaultQueueType warren.QueueType `json:"default_queue_type,omitempty"`
	Tags             Tags             `json:"tags"`
	Protected        Bool             `json:"protected_from_deletion,omitzero"`
}

// Undefined is how some releases export the lack of a default queue type.
const Undefined warren.QueueType = "undefined"

// FromVirtualHost describes a virtual host.
func FromVirtualHost(name string, o warren.VirtualHostOptions) VirtualHost {
	m := Metadata{Description: o.Description, DefaultQueueType: cmp.Or(o.DefaultQueueType, warren.Classic), Tags: append(Tags{}, o.Tags...)}
	return VirtualHost{Name: name, Metadata: m, Nested: m}
}

// Apply creates the virtual host, or replaces its options. It does not read Nested.
func (r VirtualHost) Apply(b *warren.Broker) error {
	if r.Protected {
		return errors.New("protection from deletion is not implemented")
	}
	o := warren.VirtualHostOptions{Description: r.Description, DefaultQueueType: r.DefaultQueueType, Tags: r.Tags}
	if o.DefaultQueueType == Undefined {
		o.DefaultQueueType = ""
	}
	v, err := b.DeclareVirtualHost(r.Name, &o)
	if err != nil || r.Tracing == nil {
		return err
	}
	return v.SetTracing(bool(*r.Tracing))
}

// User is one of "users".
type User struct {
	Name          string               `json:"name"`
	Password      string               `json:"password,omitempty"`
	PasswordHash  string               `json:"password_hash"`
	HashAlgorithm warren.HashAlgorithm `json:"hashing_algorithm"`
	Tags          Tags                 `json:"tags"`
	Limits        Limits               `json:"limits"`
}

// FromUser describes a user.
func FromUser(u warren.User, limits warren.Limits) User {
	return User{Name: u.Name, PasswordHash: u.PasswordHash, HashAlgorithm: u.HashAlgorithm, Tags: append(Tags{}, u.Tags...), Limits: Limits(limits)}
}

// Apply adds or replaces the user. It does not read Limits.
func (r User) Apply(b *warren.Broker) error {
	_, err := r.Set(b)
	return err
}

// Set is Apply that also reports whether the user's hash is one that no password
// has. RabbitMQ takes any base64 for a hash, and any name for an algorithm, and
// such a user then cannot log in.
func (r User) Set(b *warren.Broker) (unusable bool, err error) {
	u := warren.User{Name: r.Name, Password: r.Password, PasswordHash: r.PasswordHash, HashAlgorithm: r.HashAlgorithm, Tags: r.Tags}
	err = b.SetUser(u)
	_, malformed := base64.StdEncoding.DecodeString(r.PasswordHash)
	if !errors.Is(err, warren.ErrInvalid) || malformed != nil || r.Password != "" && r.PasswordHash != "" {
		return false, err
	}
	u.PasswordHash, u.HashAlgorithm = "", ""
	return r.PasswordHash != "", b.SetUser(u)
}

// Place is the virtual host that something is in. An export of one leaves it out.
type Place struct {
	VirtualHost string `json:"vhost,omitempty"`
}

// Where lets it be read and changed.
func (p *Place) Where() *string { return &p.VirtualHost }

// Permissions is one of "permissions".
type Permissions struct {
	User string `json:"user"`
	Place
	Configure *string `json:"configure"`
	Write     *string `json:"write"`
	Read      *string `json:"read"`
}

// FromPermissions describes a user's permissions in a virtual host.
func FromPermissions(p warren.Permissions) Permissions {
	return Permissions{p.User, Place{p.VirtualHost}, &p.Configure, &p.Write, &p.Read}
}

// Apply sets the permissions.
func (r Permissions) Apply(b *warren.Broker) error {
	switch {
	case r.Configure == nil:
		return Missing("configure")
	case r.Write == nil:
		return Missing("write")
	case r.Read == nil:
		return Missing("read")
	}
	return b.SetPermissions(warren.Permissions{
		User: r.User, VirtualHost: r.VirtualHost, Configure: *r.Configure, Write: *r.Write, Read: *r.Read,
	})
}

// Policy is one of "policies", or the value of an operator policy's parameter.
type Policy struct {
	Place
	Name       string              `json:"name,omitempty"`
	Pattern    *string             `json:"pattern"`
	ApplyTo    warren.PolicyTarget `json:"apply-to"`
	Definition Table               `json:"definition"`
	Priority   int                 `json:"priority"`
	Operator   bool                `json:"-"`
}

// FromPolicy describes a policy.
func FromPolicy(vhost string, p warren.Policy) Policy {
	return Policy{Place{vhost}, p.Name, &p.Pattern, p.ApplyTo, p.Definition, p.Priority, p.Operator}
}

// Apply adds or replaces the policy.
func (r Policy) Apply(b *warren.Broker) error {
	v, err := b.VirtualHost(r.VirtualHost)
	if err != nil {
		return err
	}
	if r.Pattern == nil {
		return Missing("pattern")
	}
	if r.Definition == nil {
		return Missing("definition")
	}
	return v.SetPolicy(warren.Policy{
		Name: r.Name, Pattern: *r.Pattern, ApplyTo: r.ApplyTo, Priority: r.Priority, Definition: r.Definition, Operator: r.Operator,
	})
}

// Declaration is what queues and exchanges have in common.
type Declaration struct {
	Name string `json:"name"`
	Place
	Durable    *Bool `json:"durable"` // true if it is left out
	AutoDelete Bool  `json:"auto_delete"`
	Arguments  Table `json:"arguments"`
}

func (d Declaration) durable() bool { return d.Durable == nil || bool(*d.Durable) }

// Queue is one of "queues".
type Queue struct {
	Declaration
	Type warren.QueueType `json:"type,omitempty"` // which RabbitMQ exports, and never reads
}

// FromQueue describes a queue.
func FromQueue(vhost string, q *warren.QueueInfo) Queue {
	return Queue{Declaration{q.Name, Place{vhost}, (*Bool)(&q.Durable), Bool(q.AutoDelete), q.Args}, q.Type}
}

// Options returns what the queue is to be declared with.
func (r Queue) Options() *warren.QueueOptions {
	return &warren.QueueOptions{Durable: r.durable(), AutoDelete: bool(r.AutoDelete), Args: r.Arguments}
}

// Apply declares the queue.
func (r Queue) Apply(b *warren.Broker) error {
	v, err := b.VirtualHost(r.VirtualHost)
	if err = cmp.Or(required("name", r.Name), err); err == nil {
		_, err = v.DeclareQueue(r.Name, r.Options())
	}
	return err
}

// Exchange is one of "exchanges".
type Exchange struct {
	Declaration
	Type     warren.ExchangeType `json:"type"`
	Internal Bool                `json:"internal"`
}

// FromExchange describes an exchange.
func FromExchange(vhost string, x *warren.ExchangeInfo) Exchange {
	return Exchange{Declaration{x.Name, Place{vhost}, (*Bool)(&x.Durable), Bool(x.AutoDelete), x.Args}, x.Type, Bool(x.Internal)}
}

// Options returns what the exchange is to be declared with.
func (r Exchange) Options() *warren.ExchangeOptions {
	return &warren.ExchangeOptions{Durable: r.durable(), AutoDelete: bool(r.AutoDelete), Internal: bool(r.Internal), Args: r.Arguments}
}

// Apply declares the exchange.
func (r Exchange) Apply(b *warren.Broker) error {
	v, err := b.VirtualHost(r.VirtualHost)
	if err = cmp.Or(required("name", r.Name), required("type", string(r.Type)), err); err == nil {
		_, err = v.DeclareExchange(r.Name, r.Type, r.Options())
	}
	return err
}

// Binding is one of "bindings".
type Binding struct {
	Source string `json:"source"`
	Place
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	RoutingKey      string `json:"routing_key"`
	Arguments       Table  `json:"arguments"`
}

// The values of [Binding.DestinationType].
const (
	ToQueue    = "queue"
	ToExchange = "exchange"
)

// FromBinding describes a binding.
func FromBinding(vhost string, b warren.BindingSpec) Binding {
	r := Binding{b.Source, Place{vhost}, b.Destination, ToQueue, b.Key, b.Args}
	if b.ToExchange {
		r.DestinationType = ToExchange
	}
	return r
}

// Apply makes the binding.
func (r Binding) Apply(b *warren.Broker) error {
	v, err := b.VirtualHost(r.VirtualHost)
	if err = cmp.Or(required("destination", r.Destination), err); err != nil {
		return err
	}
	var destination interface {
		Bind(*warren.Exchange, string, warren.Table) (*warren.Binding, error)
	}
	switch r.DestinationType {
	case ToQueue:
		destination, err = v.Queue(r.Destination)
	case ToExchange:
		destination, err = v.Exchange(r.Destination)
	default:
		err = fmt.Errorf(`"destination_type" must be %q or %q, not %q`, ToQueue, ToExchange, r.DestinationType)
	}
	source, sourceErr := v.Exchange(r.Source)
	if err = cmp.Or(sourceErr, err); err == nil {
		_, err = destination.Bind(source, r.RoutingKey, r.Arguments)
	}
	return err
}
