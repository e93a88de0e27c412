package warren

import (
	"errors"
	"math"

	"github.com/warren/warren/internal/backlog"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/pattern"
	"github.com/warren/warren/internal/rabbit"
)

// recovery fills a new broker from its store. Until that is done the broker has
// no journal and sets no alarm, so nothing is written, and nothing moves.
type recovery struct {
	*Broker
	startedAt clock.Instant
	hosts     map[recordID]*VirtualHost
	owners    map[recordID]journal.Owner
	lastRuns  map[*Queue]backlog.Run // of the streams that end on the disk
}

// bytesToLoad is how much of the messages is in memory at the start. The rest waits until it is needed.
func (r *recovery) bytesToLoad() int64 { return min(r.memory.Limit()/16, 4<<20) }

func (b *Broker) recover(s Store) error {
	j, r := b.newJournal(s), recovery{Broker: b, startedAt: b.now(), owners: map[recordID]journal.Owner{}}
	b.clock.Muted = true
	isNew, err := j.Load(journal.Recovery{Define: r.loadDefinition, Owners: r.owners, Bytes: r.bytesToLoad()})
	if err == nil {
		err = r.findOffsets(j)
	}
	if err != nil {
		return loadError(err)
	}
	b.journal = j
	if isNew {
		b.saveDefaults() // while no alarm can start a write, so that they are written together
	}
	b.clock.Muted = false
	var later workList
	for q := range b.queues { // all make room before any dead letter moves
		q.lockBothEnds()
		q.expireLocked()
		q.unlockInto(&later)
	}
	later.run()
	for v := range b.vhosts.All() {
		for q := range v.queues.All() {
			q.lockBothEnds()
			q.touchLocked()
			q.rebalanceLocked()
			q.unlock()
		}
		for x := range v.exchanges.All() {
			if x.delayer != nil {
				x.delayer.release()
			}
		}
	}
	b.checkDisk()
	_ = j.Flush().Wait() // on a full disk, the broker is still of use to consumers
	return nil
}

func loadError(err error) error {
	var record *journal.RecordError
	if errors.As(err, &record) {
		return refusal(rabbit.InternalError, ErrStore, "cannot load record %d of the store: %s", record.ID, textOf(record.Err))
	}
	if errors.As(err, new(*journal.SortError)) {
		return refusal(rabbit.InternalError, ErrStore, "the store cannot be written, and its messages have to be sorted first: %v", err).and(err)
	}
	return refusal(rabbit.InternalError, ErrStore, "the store cannot be read: %v", err).and(err)
}

func (b *Broker) saveDefaults() {
	v, a := b.vhosts.Get(DefaultVirtualHost), b.users[guest]
	g := a.grants[DefaultVirtualHost]
	b.save(new(recordID), b)
	b.save(&v.storedAs, v)
	b.save(&a.storedAs, a)
	b.save(&g.storedAs, grantIn{g, v})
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

func (f fields) limits() (limits Limits) {
	set, _ := f.Get("limits").Table()
	for name := range set.Decode() {
		insert(&limits, Limit(name), int(fields{set}.number(name)))
	}
	return limits
}

func (r *recovery) loadDefinition(id recordID, value []byte) error {
	f := fields{field.Table(value)}
	if f.Check() != nil || f.text("kind") == "" || f.table("arguments").Check() != nil || f.table("definition").Check() != nil {
		return journal.ErrMalformed
	}
	name := f.text("name")
	switch f.text("kind") {
	case "broker":
		r.vhosts.Delete(DefaultVirtualHost)
		clear(r.users)
		return nil
	case "vhost":
		v, err := r.DeclareVirtualHost(name, &VirtualHostOptions{f.text("description"), QueueType(f.text("queue-type")), texts(f.Get("tags"))})
		if err == nil {
			v.storedAs, v.limits = id, f.limits()
			insert(&r.hosts, id, v)
		}
		return err
	case "user":
		err := r.SetUser(User{Name: name, PasswordHash: f.text("hash"), HashAlgorithm: HashAlgorithm(f.text("algorithm")), Tags: texts(f.Get("tags"))})
		if err == nil {
			r.users[name].storedAs, r.users[name].limits = id, f.limits()
		}
		return err
	case "global-parameter":
		err := r.SetGlobalParameter(GlobalParameter{name, []byte(f.text("value"))})
		if err == nil {
			r.parameters[name].storedAs = id
		}
		return err
	}
	if v := r.hosts[recordID(f.number("vhost"))]; v != nil {
		err := r.loadInto(v, id, f)
		if !errors.Is(err, ErrNotFound) { // which a crash in the middle of a delete can cause
			return err
		}
	}
	return journal.ErrOrphan
}

func (r *recovery) loadInto(v *VirtualHost, id recordID, f fields) error {
	name, args := f.text("name"), f.table("arguments")
	switch f.text("kind") {
	case "exchange":
		x, err := v.addExchangeLocked(name, exchangeSpec{ExchangeType(f.text("type")), f.flag("durable"), f.flag("auto-delete"), f.flag("internal"), args})
		if err != nil {
			return err
		}
		x.storedAs = id
		if x.delayer != nil {
			r.owners[id] = journal.Owner{Restore: func(s journal.Stored) { r.restoreDelayed(x.delayer, s) }}
		}
		return nil
	case "queue":
		spec := queueSpec{durable: true, autoDelete: f.flag("auto-delete"), declaredInGo: f.flag("declared-in-go"), exactRetention: f.flag("exact-retention")}
		q, err := v.addQueueLocked(name, spec.with(args))
		if err == nil {
			q.storedAs = id
			r.owners[id] = r.ownerFor(q)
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
	case "topic-permissions":
		p := TopicPermissions{f.text("user"), v.name, f.text("exchange"), f.text("write"), f.text("read")}
		err := r.SetTopicPermissions(p)
		if err == nil {
			v.topics[p.User][p.Exchange].storedAs = id
		}
		return err
	case "permissions":
		anySize := func(pattern.Pattern) error { return nil } // the first release had no limit
		err := r.setPermissions(Permissions{f.text("user"), v.name, f.text("configure"), f.text("write"), f.text("read")}, anySize)
		if err == nil {
			r.users[f.text("user")].grants[v.name].storedAs = id
		}
		return err
	}
	return journal.ErrMalformed
}

// restoreDelayed sees to it that a system clock which has been set back lengthens no
// delay, even that of a record of format 1.
func (r *recovery) restoreDelayed(d *delayer, s journal.Stored) {
	s.Deadline = min(s.Deadline, r.startedAt.Add(delayOf(s.Message.Properties())))
	if r.memory.Used() < r.bytesToLoad() {
		d.addLocked(s.Entry)
	} else {
		d.addOnDiskLocked(s.Entry)
	}
}

func (r *recovery) ownerFor(q *Queue) journal.Owner {
	return journal.Owner{
		Restore:    func(s journal.Stored) { r.restoreQueued(q, s) },
		RestoreRun: func(run backlog.Run) { r.restoreRun(q, run) },
		HasLane:    q.ready.HasStoredLane,
		Sort: func(e backlog.Entry, atBack bool) (uint16, clock.Instant) {
			contents := e.Message.Unpack()
			lane := q.ready.StoredLane(&contents)
			if atBack {
				lane = q.ready.StoredLane(nil)
			}
			return lane, r.latestDeadline(q, e.Message)
		},
	}
}

func (r *recovery) restoreQueued(q *Queue, s journal.Stored) {
	e := s.Entry
	q.counters.Enqueued++
	q.paging.lastStored.Store(max(q.paging.lastStored.Load(), e.Sequence))
	switch {
	case s.DeadReason != 0:
		q.ready.Adopt(e)
		q.addDeadLetterLocked(e, Reason(s.DeadReason))
	case s.Turn != 0:
		q.ready.RestoreRequeued(e, s.Turn)
	default:
		q.ready.Restore(e, s.Pinned)
	}
	if s.Pinned && r.memory.Used() > r.memory.Limit()/2 { // those are read however many they are
		q.ready.PageOut(math.MaxUint64, 0)
	}
	if q.stream != nil {
		q.stream.next = offsetOf(e.Message) + 1
		q.stream.grow(1, int64(e.Message.Size()), e.Deadline, q.segmentSizeLocked())
	}
}

func (r *recovery) restoreRun(q *Queue, run backlog.Run) {
	q.counters.Enqueued += uint64(run.Count)
	q.paging.lastStored.Store(max(q.paging.lastStored.Load(), run.Last))
	if q.stream != nil {
		run.LastDeadline = min(run.LastDeadline, r.startedAt+1) // nothing arrived in the future
		q.stream.grow(run.Count, run.Bytes, run.LastDeadline, q.segmentSizeLocked())
		insert(&r.lastRuns, q, run)
	}
	q.ready.RestoreRun(run)
}

// findOffsets reads the end of each stream, for the offset of its next message.
func (r *recovery) findOffsets(j *journal.Journal) error {
	for q, run := range r.lastRuns {
		page, err := j.Read(q.storedAs, run, math.MaxInt64)
		if err != nil {
			return err
		}
		if len(page.Entries) == 0 {
			return errRunMissing
		}
		q.stream.next = offsetOf(page.Entries[len(page.Entries)-1].Message) + 1
	}
	return nil
}

// latestDeadline is for a record of format 1, which does not say how long it had
// left. It goes by the TTLs that cannot have changed since, so not by a policy's.
func (r *recovery) latestDeadline(q *Queue, p *message.Packed) (latest clock.Instant) {
	if ttl, ok := q.args.Get("x-message-ttl").Int(); ok {
		latest = r.startedAt.Add(clock.Duration(ttl))
	}
	if ttl := expirationOf(p.Properties()); ttl != clock.Never {
		latest = clock.Earlier(latest, r.startedAt.Add(ttl))
	}
	return latest
}
