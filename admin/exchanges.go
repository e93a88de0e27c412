package admin

import (
	"cmp"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// defaultExchange is what a path calls the exchange with no name.
const defaultExchange = "amq.default"

func (c *call) exchangeName(part string) string {
	if name := c.part(part); name != defaultExchange {
		return name
	}
	return ""
}

type exchange struct {
	record.Exchange
	Policy  string `json:"policy,omitempty"`
	Delayed int    `json:"messages_delayed,omitempty"`
}

func describeExchange(v *warren.VirtualHost, x *warren.Exchange) exchange {
	info := x.Info()
	return exchange{record.FromExchange(v.Name(), &info), info.Policy, info.Delayed}
}

func (c *call) listExchanges() (any, error) {
	var all []exchange
	for _, v := range c.virtualHosts() {
		for _, x := range v.Exchanges() {
			all = append(all, describeExchange(v, x))
		}
	}
	return list(c, all, func(x *exchange) string { return x.Name })
}

func (c *call) exchange() (*warren.Exchange, error) {
	return c.vhost.Exchange(c.exchangeName("exchange"))
}

func (c *call) getExchange() (any, error) {
	x, err := c.exchange()
	if err != nil {
		return nil, err
	}
	return describeExchange(c.vhost, x), nil
}

func (c *call) putExchange() (any, error) {
	r := record.Exchange{Declaration: transient(), Type: warren.Direct}
	ch, err := withBody(c, &r)
	if err != nil {
		return nil, err
	}
	_, missing := c.exchange()
	_, err = ch.DeclareExchange(c.exchangeName("exchange"), r.Type, r.Options())
	return createdUnless(missing == nil), err
}

func (c *call) deleteExchange() (any, error) {
	ch, err := c.channel()
	if _, missing := c.exchange(); err != nil || missing != nil {
		return nil, cmp.Or(missing, err)
	}
	return done, ch.DeleteExchange(c.exchangeName("exchange"), &warren.DeleteOptions{IfUnused: c.flag("if-unused")})
}
