package admin

import (
	"encoding/json"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbit"
	"github.com/warren/warren/internal/record"
)

func (c *call) globalParameters() []record.GlobalParameter {
	return slices.DeleteFunc(record.GlobalParameters(c.broker), func(p record.GlobalParameter) bool { return !c.allows("name", p.Name) })
}

func (c *call) listGlobalParameters() (any, error) { return c.globalParameters(), nil }
func (c *call) getGlobalParameter() (any, error)   { return only(c.globalParameters(), nil) }

func (c *call) putGlobalParameter() (any, error) {
	var r record.GlobalParameter
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	r.Name = c.part("name")
	existed := len(c.globalParameters()) > 0
	return createdUnless(existed), r.Apply(c.broker)
}

func (c *call) deleteGlobalParameter() (any, error) {
	return done, c.broker.DeleteGlobalParameter(c.part("name"))
}

func (c *call) getClusterName() (any, error) { return named{c.broker.ClusterName()}, nil }

func (c *call) putClusterName() (any, error) {
	var r struct {
		Name json.RawMessage `json:"name"`
	}
	if err := read(c, &r, largestBody); err != nil {
		return nil, err
	}
	if r.Name == nil {
		return nil, record.Missing("name")
	}
	return done, c.broker.SetGlobalParameter(warren.GlobalParameter{Name: rabbit.ClusterName, Value: r.Name})
}
