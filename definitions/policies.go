package definitions

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/record"
)

// parameter is where RabbitMQ keeps operator policies, and plugins their settings.
type parameter struct {
	record.Place
	Component string          `json:"component"`
	Name      string          `json:"name"`
	Value     json.RawMessage `json:"value"`
}

const (
	operatorPolicy = "operator_policy"
	vhostLimits    = "vhost-limits"
)

func (im *importer) parameter(r parameter) error {
	if r.Component != operatorPolicy && r.Component != vhostLimits {
		return im.skip("%s '%s': not implemented", r.Component, r.Name)
	}
	if r.Value == nil {
		return record.Missing("value")
	}
	if r.Component == vhostLimits {
		return im.limits(r)
	}
	var p record.Policy
	if err := record.Decode(r.Value, &p); err != nil {
		return err
	}
	p.Place, p.Name, p.Operator = r.Place, r.Name, true
	return im.policy(p)
}

// limits replaces a virtual host's. The limit on queues comes into force after the
// import, since an export may have more queues than its own limit allows.
func (im *importer) limits(r parameter) error {
	var limits record.Limits
	v, err := im.find(r.Place)
	if err = cmp.Or(err, record.Decode(r.Value, &limits)); err != nil {
		return err
	}
	if most, set := limits[warren.MaxQueues]; set {
		im.queueLimits[v] = most
	} else {
		delete(im.queueLimits, v)
	}
	delete(limits, warren.MaxQueues)
	return cmp.Or(v.DeleteLimit(warren.MaxQueues), v.DeleteLimit(warren.MaxConnections), limits.Each(v.SetLimit))
}

func (im *importer) globalParameter(r record.GlobalParameter) error {
	if r.Name == "internal_cluster_id" {
		return nil // it belongs to the server that exported the file
	}
	return r.Apply(im.broker)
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
