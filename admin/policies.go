package admin

import (
	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// policyKind serves the paths of ordinary or operator policies.
type policyKind struct{ operator bool }

var ordinaryPolicies, operatorPolicies = policyKind{}, policyKind{operator: true}

func (k policyKind) chosen(c *call) (all []record.Policy) {
	for _, v := range c.virtualHosts() {
		for _, p := range v.Info().Policies {
			if p.Operator == k.operator && c.allows("name", p.Name) {
				all = append(all, record.FromPolicy(v.Name(), p))
			}
		}
	}
	return orEmpty(all)
}

func (k policyKind) list(c *call) (any, error) { return k.chosen(c), nil }
func (k policyKind) get(c *call) (any, error)  { return only(k.chosen(c), nil) }

func (k policyKind) put(c *call) (any, error) {
	r := record.Policy{ApplyTo: warren.ApplyToAll}
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	r.VirtualHost, r.Name, r.Operator = c.vhost.Name(), c.part("name"), k.operator
	existed := len(k.chosen(c)) > 0
	return createdUnless(existed), r.Apply(c.broker)
}

func (k policyKind) delete(c *call) (any, error) {
	if k.operator {
		return done, c.vhost.DeleteOperatorPolicy(c.part("name"))
	}
	return done, c.vhost.DeletePolicy(c.part("name"))
}
