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
	return Table{
		"kind": "vhost", "name": v.name, "description": v.options.Description, "queue-type": string(v.options.DefaultQueueType),
		"tags": textList(v.options.Tags), "limits": v.limits.record(),
	}
}

// textList is for strings of any length, which a []string may not hold in a table.
func textList(texts []string) []any {
	list := make([]any, len(texts))
	for i, text := range texts {
		list[i] = text
	}
	return list
}

func (l Limits) record() Table {
	t := Table{}
	for limit, most := range l {
		t[string(limit)] = int64(most)
	}
	return t
}

func (p *globalParameter) record() Table {
	return Table{"kind": "global-parameter", "name": p.name, "value": p.value}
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
	return Table{
		"kind": "user", "name": a.Name, "hash": a.PasswordHash, "algorithm": string(a.HashAlgorithm),
		"tags": textList(a.Tags), "limits": a.limits.record(),
	}
}

// topicGrantIn is topic permissions with the virtual host that they are for.
type topicGrantIn struct {
	*topicGrant
	vhost *VirtualHost
}

func (t topicGrantIn) record() Table {
	return Table{"kind": "topic-permissions", "vhost": int64(t.vhost.storedAs), "user": t.User, "exchange": t.Exchange, "write": t.Write, "read": t.Read}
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
