package warren

import (
	"errors"
	"maps"
	"slices"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/store"
)

// recovery fills a new broker from its store. Until that is done the broker has
// no journal and sets no alarm, so nothing is written, and nothing moves.
//
// A crash in the middle of a delete leaves records whose owner has gone. Loading
// one gives ErrNotFound, and it is deleted.
type recovery struct {
	*Broker
	journal  *journal
	clock    wallClock
	hosts    map[recordID]*VirtualHost
	owners   map[recordID]func(backlog.Entry)
	bodies   map[recordID]*message.Packed
	returns  map[recordID]storedReturns
	requeues map[uint64]requeued // by turn
}

type storedReturns struct{ count, turn uint64 }

type requeued struct {
	into readyList
	backlog.Entry
}

var errMalformed = errors.New("it is malformed")

func (b *Broker) recover(s Store) error {
	j := &journal{broker: b, store: s}
	r := recovery{Broker: b, journal: j, clock: b.wallClock()}
	b.clock.Muted = true
	if err := r.load(); err != nil {
		return err
	}
	b.journal, b.clock.Muted = j, false
	if j.last.Load() == 0 {
		b.saveDefaults()
	}
	for q := range b.queues { // all make room before any dead letter moves
		q.lock()
		q.expireLocked()
		q.unlockLeavingDead()
	}
	for v := range b.vhosts.All() {
		for q := range v.queues.All() {
			q.buryAll()
			q.configure(q.settings)
		}
		for x := range v.exchanges.All() {
			if x.delayer != nil {
				x.delayer.release()
			}
		}
	}
	_ = j.receipt().wait() // on a full disk, the broker is still of use to consumers
	return nil
}

func (b *Broker) saveDefaults() {
	v, a := b.vhosts.Get(DefaultVirtualHost), b.users[guest]
	j, g := b.journal, a.grants[DefaultVirtualHost]
	j.writing = true // holds the writer back, so that they are written together
	j.save(new(recordID), b)
	j.save(&v.storedAs, v)
	j.save(&a.storedAs, a)
	j.save(&g.storedAs, grantIn{g, v})
	j.writing = false
}

func (r *recovery) load() error {
	j := r.journal
	loaders := [store.Tables]func(recordID, []byte) error{
		store.Definitions: r.loadDefinition, store.Bodies: r.loadBody, store.Returns: r.loadReturns, store.Messages: r.loadMessage,
	}
	for table, load := range loaders {
		err := j.store.Load(store.Table(table), func(id recordID, value []byte) error {
			r.saw(id)
			switch err := load(id, value); {
			case errors.Is(err, ErrNotFound):
				j.pending.delete(store.Table(table), id, false)
			case err != nil:
				return refusal(codeInternalError, ErrStore, "cannot load record %d of the store: %s", id, textOf(err))
			}
			return nil
		})
		if errors.Is(err, ErrStore) {
			return err
		}
		if err != nil {
			return refusal(codeInternalError, ErrStore, "the store cannot be read: %v", err).and(err)
		}
	}
	for _, turn := range slices.Sorted(maps.Keys(r.requeues)) {
		r.requeues[turn].into.requeue(r.requeues[turn].Entry)
	}
	for id := range r.returns {
		j.pending.delete(store.Returns, id, false)
	}
	for id, p := range r.bodies {
		if _, used := j.bodies[p]; !used {
			j.pending.delete(store.Bodies, id, false)
		}
	}
	return nil
}

func (r *recovery) saw(id recordID) {
	if id > r.journal.last.Load() {
		r.journal.last.Store(id)
	}
}

// fields are the record of a definition.
type fields struct{ field.Table }

func (f fields) text(name string) string {
	text, _ := f.Get(name).Text()
	return text
}

func (f fields) number(name string) int64 {
	n, _ := f.Get(name).Int()
	return n
}

func (f fields) flag(name string) bool         { return f.Get(name).Decode() == true }
func (f fields) table(name string) field.Table { return field.Table(f.text(name)) }

func (r *recovery) loadDefinition(id recordID, value []byte) error {
	f := fields{field.Table(value)}
	if f.Check() != nil || f.text("kind") == "" || f.table("arguments").Check() != nil || f.table("definition").Check() != nil {
		return errMalformed
	}
	name := f.text("name")
	switch f.text("kind") {
	case "broker":
		r.vhosts.Delete(DefaultVirtualHost)
		clear(r.users)
		return nil
	case "vhost":
		v, err := r.DeclareVirtualHost(name, &VirtualHostOptions{f.text("description"), QueueType(f.text("queue-type"))})
		if err == nil {
			v.storedAs = id
			insert(&r.hosts, id, v)
		}
		return err
	case "user":
		err := r.SetUser(User{Name: name, PasswordHash: f.text("hash"), HashAlgorithm: HashAlgorithm(f.text("algorithm")), Tags: texts(f.Get("tags"))})
		if err == nil {
			r.users[name].storedAs = id
		}
		return err
	}
	if v := r.hosts[recordID(f.number("vhost"))]; v != nil {
		return r.loadInto(v, id, f)
	}
	return ErrNotFound
}

func (r *recovery) loadInto(v *VirtualHost, id recordID, f fields) error {
	name, args := f.text("name"), f.table("arguments")
	switch f.text("kind") {
	case "exchange":
		x, err := v.addExchangeLocked(name, exchangeSpec{ExchangeType(f.text("type")), f.flag("durable"), f.flag("auto-delete"), f.flag("internal"), args})
		if err != nil {
			return err
		}
		if x.storedAs = id; x.delayer != nil {
			insert(&r.owners, id, x.delayer.addLocked)
		}
		return nil
	case "queue":
		q, err := v.addQueueLocked(name, queueSpec{durable: true, autoDelete: f.flag("auto-delete")}.with(args))
		if err == nil {
			q.storedAs = id
			insert(&r.owners, id, func(e backlog.Entry) { r.restore(q, e) })
		}
		return err
	case "binding":
		x, to, err := v.resolve(v.exchangeNamed(f.text("source")), resource{f.text("destination-kind"), f.text("destination"), v.name})
		if err != nil {
			return err
		}
		b, err := x.addBindingLocked(bindingID{to, f.text("key"), args})
		if err == nil {
			b.storedAs = id
		}
		return err
	case "policy":
		p, err := compilePolicy(Policy{name, f.text("pattern"), PolicyTarget(f.text("apply-to")), int(f.number("priority")), f.table("definition").Decode(), f.flag("operator")})
		if err != nil {
			return err
		}
		p.storedAs = id
		return v.replacePolicy(name, p.Operator, p)
	case "permissions":
		err := r.SetPermissions(Permissions{f.text("user"), v.name, f.text("configure"), f.text("write"), f.text("read")})
		if err == nil {
			r.users[f.text("user")].grants[v.name].storedAs = id
		}
		return err
	}
	return errMalformed
}

func (r *recovery) loadBody(id recordID, value []byte) error {
	p, ok := message.Unmarshal(value)
	if !ok {
		return errMalformed
	}
	insert(&r.bodies, id, p)
	return nil
}

func (r *recovery) loadReturns(id recordID, value []byte) error {
	var s storedReturns
	if _, ok := uvarints(value, &s.count, &s.turn); !ok {
		return errMalformed
	}
	r.saw(s.turn)
	insert(&r.returns, id, s)
	return nil
}

func (r *recovery) loadMessage(id recordID, value []byte) (err error) {
	var owner, deadline, body uint64
	value, ok := uvarints(value, &owner, &deadline, &body)
	if !ok {
		return errMalformed
	}
	e, restore := backlog.Entry{Message: r.bodies[body], Sequence: id, Deadline: r.clock.instant(deadline)}, r.owners[owner]
	switch {
	case restore == nil || body != 0 && e.Message == nil:
		return ErrNotFound
	case body != 0:
		insert(&r.journal.bodies, e.Message, sharedBody{id: body, copies: r.journal.bodies[e.Message].copies + 1})
	default:
		if e.Message, ok = message.Unmarshal(value); !ok {
			return errMalformed
		}
	}
	restore(e)
	return nil
}

func (r *recovery) restore(q *Queue, e backlog.Entry) {
	s, returned := r.returns[e.Sequence]
	delete(r.returns, e.Sequence)
	e.Requeues = uint32(s.count)
	q.counters.Enqueued++
	q.charge(&q.vhost.broker.memory, e.Message)
	q.enteredLocked(e)
	switch lanes, _ := q.ready.(*quorumLanes); {
	case !returned || lanes == nil:
		q.ready.push(e)
	case s.turn == 0:
		lanes.normal.Push(e)
	default:
		insert(&r.requeues, s.turn, requeued{lanes, e})
	}
}
