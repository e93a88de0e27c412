package warren

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/warren/warren/internal/rabbit"
)

// GlobalParameter is a value that the broker keeps for whoever manages it. Only
// "cluster_name" means anything to the broker itself.
type GlobalParameter struct {
	Name  string
	Value json.RawMessage
}

type globalParameter struct {
	name, value string
	storedAs    recordID
}

// SetGlobalParameter adds or replaces a global parameter. It returns [ErrInvalid] for an
// empty name, a value that is not JSON, or a cluster name that is not a string.
func (b *Broker) SetGlobalParameter(p GlobalParameter) error {
	if err := checkRequiredName("global parameter's name", p.Name); err != nil {
		return err
	}
	if !json.Valid(p.Value) {
		return invalid("the value of global parameter '%s' is not JSON", p.Name)
	}
	if p.Name == rabbit.ClusterName {
		var name string
		if json.Unmarshal(p.Value, &name) != nil {
			return invalid("the cluster name must be a string")
		}
		if err := checkName("cluster name", name); err != nil { // it has to fit in a handshake
			return err
		}
	}
	return b.define(func() error {
		kept := &globalParameter{p.Name, string(p.Value), orZero(b.parameters[p.Name]).storedAs}
		insert(&b.parameters, p.Name, kept)
		b.save(&kept.storedAs, kept)
		return nil
	})
}

// DeleteGlobalParameter removes a global parameter, or returns [ErrNotFound].
func (b *Broker) DeleteGlobalParameter(name string) error {
	return b.define(func() error {
		p := b.parameters[name]
		if p == nil {
			return refusal(rabbit.NotFound, ErrNotFound, "no global parameter '%s'", name)
		}
		b.journal.DeleteDefinition(p.storedAs)
		delete(b.parameters, name)
		return nil
	})
}

// GlobalParameters lists the global parameters by name.
func (b *Broker) GlobalParameters() (all []GlobalParameter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(b.parameters)) {
		all = append(all, GlobalParameter{name, json.RawMessage(b.parameters[name].value)})
	}
	return all
}

// ClusterName returns the name that the broker gives to clients and in its
// metrics. It is "warren" unless the global parameter "cluster_name" is set.
func (b *Broker) ClusterName() (name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p := b.parameters[rabbit.ClusterName]; p != nil {
		_ = json.Unmarshal([]byte(p.value), &name) // checked when it was set
	}
	return cmp.Or(name, "warren")
}
