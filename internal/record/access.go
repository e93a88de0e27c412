package record

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/warren/warren"
)

// Limits are those of a virtual host or a user.
type Limits warren.Limits

// MarshalJSON writes an empty object for none.
func (l Limits) MarshalJSON() ([]byte, error) {
	if l == nil {
		return []byte("{}"), nil
	}
	return json.Marshal(warren.Limits(l))
}

// UnmarshalJSON also takes an empty list, which some releases export for none.
func (l *Limits) UnmarshalJSON(data []byte) error {
	if isEmptyList(data) {
		return nil
	}
	return json.Unmarshal(data, (*warren.Limits)(l))
}

func isEmptyList(data []byte) bool {
	var list []json.RawMessage
	return json.Unmarshal(data, &list) == nil && len(list) == 0
}

// Each calls set for every limit, in order of name, until it fails.
func (l Limits) Each(set func(warren.Limit, int) error) error {
	for _, limit := range slices.Sorted(maps.Keys(l)) {
		if err := set(limit, l[limit]); err != nil {
			return err
		}
	}
	return nil
}

// TopicPermissions is one of "topic_permissions".
type TopicPermissions struct {
	User string `json:"user"`
	Place
	Exchange *string `json:"exchange"`
	Write    *string `json:"write"`
	Read     *string `json:"read"`
}

// FromTopicPermissions describes a user's permissions on one topic exchange.
func FromTopicPermissions(p warren.TopicPermissions) TopicPermissions {
	return TopicPermissions{p.User, Place{p.VirtualHost}, &p.Exchange, &p.Write, &p.Read}
}

// Apply sets the permissions.
func (r TopicPermissions) Apply(b *warren.Broker) error {
	switch {
	case r.Exchange == nil:
		return Missing("exchange")
	case r.Write == nil:
		return Missing("write")
	case r.Read == nil:
		return Missing("read")
	}
	return b.SetTopicPermissions(warren.TopicPermissions{
		User: r.User, VirtualHost: r.VirtualHost, Exchange: *r.Exchange, Write: *r.Write, Read: *r.Read,
	})
}

// GlobalParameter is one of "global_parameters".
type GlobalParameter struct {
	Name  string          `json:"name"`
	Value json.RawMessage `json:"value"`
}

// GlobalParameters describes those of a broker. Like RabbitMQ, it always has
// "cluster_tags".
func GlobalParameters(b *warren.Broker) (all []GlobalParameter) {
	for _, p := range b.GlobalParameters() {
		all = append(all, GlobalParameter(p))
	}
	if !slices.ContainsFunc(all, func(p GlobalParameter) bool { return p.Name == "cluster_tags" }) {
		all = slices.Insert(all, 0, GlobalParameter{"cluster_tags", json.RawMessage("[]")})
	}
	return all
}

// Apply sets the parameter.
func (r GlobalParameter) Apply(b *warren.Broker) error {
	if r.Value == nil {
		return Missing("value")
	}
	return b.SetGlobalParameter(warren.GlobalParameter(r))
}
