package admin

import (
	"cmp"
	"encoding/base64"
	"hash/fnv"
	"net/http"
	"net/url"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/record"
)

type binding struct {
	record.Binding
	PropertiesKey string `json:"properties_key"`

	spec warren.BindingSpec
}

func describeBinding(vhost string, spec warren.BindingSpec) binding {
	return binding{record.FromBinding(vhost, spec), propertiesKey(spec), spec}
}

// propertiesKey tells a binding from the others between the same two ends.
func propertiesKey(spec warren.BindingSpec) string {
	key := strings.ReplaceAll(url.QueryEscape(spec.Key), "~", "%7E")
	if hash := hashArguments(spec.Args); hash != "" {
		return key + "~" + hash
	}
	return cmp.Or(key, "~")
}

func hashArguments(args warren.Table) string {
	encoded, _ := field.Encode(args) // the broker has taken them
	if encoded == "" {
		return ""
	}
	hash := fnv.New64a()
	hash.Write([]byte(encoded))
	return base64.RawURLEncoding.EncodeToString(hash.Sum(nil))
}

// bindings returns those that fit the path, the default exchange's included.
func (c *call) bindings() (all []binding) {
	for _, v := range c.virtualHosts() {
		for _, x := range v.Exchanges() {
			if !c.allows("exchange", cmp.Or(x.Name(), defaultExchange)) {
				continue
			}
			specs := x.Bindings()
			if x.Name() == "" {
				for _, q := range v.Queues() {
					specs = append(specs, warren.BindingSpec{Destination: q.Name(), Key: q.Name()})
				}
			}
			for _, spec := range specs {
				if c.leadsTo(spec) && c.hasKey(spec) {
					all = append(all, describeBinding(v.Name(), spec))
				}
			}
		}
	}
	return all
}

func (c *call) destination() (name string, toExchange bool) {
	return c.part("queue") + c.part("to-exchange"), c.part("to-exchange") != ""
}

func (c *call) leadsTo(spec warren.BindingSpec) bool {
	name, toExchange := c.destination()
	return name == "" || spec.Destination == name && spec.ToExchange == toExchange
}

// hasKey takes the path's properties key with its routing key escaped or not.
func (c *call) hasKey(spec warren.BindingSpec) bool {
	if c.part("key") == "" {
		return true
	}
	escaped, hash, _ := strings.Cut(c.part("key"), "~")
	key, err := url.QueryUnescape(escaped)
	return err == nil && key == spec.Key && hash == hashArguments(spec.Args)
}

func (c *call) listBindings() (any, error) {
	return list(c, c.bindings(), func(b *binding) string { return searchable(b.spec.Source, b.spec.Destination, b.spec.Key) })
}

func (c *call) getBinding() (any, error) { return only(c.bindings(), nil) }

func (c *call) bind() (any, error) {
	var r record.Binding
	ch, err := withBody(c, &r)
	if err != nil {
		return nil, err
	}
	spec := warren.BindingSpec{Source: c.exchangeName("exchange"), Key: r.RoutingKey, Args: r.Arguments}
	spec.Destination, spec.ToExchange = c.destination()
	if err := ch.Bind(spec); err != nil {
		return nil, err
	}
	c.w.Header().Set("Location", url.PathEscape(spec.Destination)+"/"+url.PathEscape(propertiesKey(spec)))
	return status(http.StatusCreated), nil
}

func (c *call) unbind() (any, error) {
	found := c.bindings()
	if found == nil {
		return nil, errNotFound
	}
	ch, err := c.channel()
	if err != nil {
		return nil, err
	}
	return done, ch.Unbind(found[0].spec)
}
