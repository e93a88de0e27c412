package definitions

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/internal/record"
)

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
	if _, err := im.find(r.Place); err != nil {
		return err
	}
	keys := len(r.Definition)
	im.dropKeys(r, "mirroring and federation have no effect", func(key string) bool {
		return strings.HasPrefix(key, "ha-") || strings.HasPrefix(key, "federation-")
	})
	im.dropKeys(r, "not in RabbitMQ "+im.release.Name, func(key string) bool {
		return slices.Contains(im.release.UnknownPolicyKeys, key)
	})
	if keys > 0 && len(r.Definition) == 0 {
		return nil
	}
	im.report.Policies++
	return r.Apply(im.broker)
}

func (im *importer) dropKeys(r record.Policy, why string, unwanted func(key string) bool) {
	var dropped []string
	for _, key := range slices.Sorted(maps.Keys(r.Definition)) {
		if unwanted(key) {
			dropped = append(dropped, key)
			delete(r.Definition, key)
		}
	}
	if dropped != nil {
		im.note("%s in policy '%s': %s", strings.Join(dropped, ", "), r.Name, why)
	}
}
