package warren

import (
	"github.com/warren/warren/internal/field"
)

// definition is something other than a message that survives a restart. Its
// record is a field table, which recovery.go reads.
type definition interface {
	record() Table
}

// The record of the broker itself tells a store with nothing left in it from a new one.
func (*Broker) record() Table { return Table{"kind": "broker"} }

func (v *VirtualHost) record() Table {
	return Table{"kind": "vhost", "name": v.name, "description": v.options.Description, "queue-type": string(v.options.DefaultQueueType)}
}

func (x *Exchange) record() Table {
	return Table{
		"kind": "exchange", "vhost": int64(x.vhost.storedAs), "name": x.name, "type": string(x.kind),
		"durable": x.durable, "auto-delete": x.autoDelete, "internal": x.internal, "arguments": string(x.args),
	}
}

func (q *Queue) record() Table {
	record := Table{"kind": "queue", "vhost": int64(q.vhost.storedAs), "name": q.name, "auto-delete": q.autoDelete, "arguments": string(q.args)}
	if q.stream != nil {
		record["declared-in-go"], record["exact-retention"] = q.declaredInGo, q.exactRetention
	}
	return record
}

func (b *Binding) record() Table {
	to := b.resource()
	return Table{
		"kind": "binding", "vhost": int64(b.source.vhost.storedAs), "source": b.source.name,
		"destination-kind": to.kind, "destination": to.name, "key": b.key, "arguments": string(b.args),
	}
}

// policyIn is a policy with the virtual host that has it.
type policyIn struct {
	*policy
	vhost *VirtualHost
}

func (p policyIn) record() Table {
	return Table{
		"kind": "policy", "vhost": int64(p.vhost.storedAs), "name": p.Name, "pattern": p.Pattern, "apply-to": string(p.ApplyTo),
		"priority": int64(p.Priority), "operator": p.Operator, "definition": string(p.definition),
	}
}

func (a *account) record() Table {
	tags := make([]any, len(a.Tags)) // since a []string has a limit on its length
	for i, tag := range a.Tags {
		tags[i] = tag
	}
	return Table{"kind": "user", "name": a.Name, "hash": a.PasswordHash, "algorithm": string(a.HashAlgorithm), "tags": tags}
}

// grantIn is permissions with the virtual host that they are for.
type grantIn struct {
	*grant
	vhost *VirtualHost
}

func (g grantIn) record() Table {
	return Table{"kind": "permissions", "vhost": int64(g.vhost.storedAs), "user": g.User, "configure": g.Configure, "write": g.Write, "read": g.Read}
}

// save notes a definition that is new, and then gets an id, or has changed.
func (b *Broker) save(id *recordID, d definition) {
	if b.journal == nil {
		return
	}
	if *id == 0 {
		*id = b.journal.NextID()
	}
	value, _ := field.Table("").With(d.record()) // strings, numbers and flags always encode
	b.journal.PutDefinition(*id, []byte(value))
}
