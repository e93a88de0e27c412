package bus_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

var (
	firstSeed = flag.Uint64("bus.seed", 1, "the first seed of TestAMixOfAllTroubles")
	seeds     = flag.Uint64("bus.seeds", 2, "how many seeds TestAMixOfAllTroubles tries")
)

// payment is the Nth event of an account, which its handler fails on at first.
type payment struct {
	Account, N int
	Failures   int  // in all, over any number of attempts and processes
	Bad        bool // it is to be parked
}

const (
	charged  = bus.Topic[payment]("charged")
	audited  = bus.Topic[payment]("audited") // which some releases have no handler for
	reminded = bus.Topic[payment]("reminded")
	accounts = 5
)

// ledger checks what each group does with the events that were accepted.
type ledger struct {
	w *world

	mu       sync.Mutex
	accepted map[string]bool // by event ID
	bad      map[string]bool
	failed   map[string]int             // by group and ID
	finished map[string]map[string]bool // by group and then ID
	next     map[string]int             // by group, topic and account: the first N that is not finished
	sent     map[string]int             // by topic and account
}

// orderOf gives the groups, and whether each promises the order of an account's events.
var orderOf = map[string]bool{"single": true, "keyed": true, "exclusive": true, "unordered": false, "batches": true}

func newLedger(w *world) *ledger {
	l := &ledger{
		w: w, accepted: map[string]bool{}, bad: map[string]bool{}, failed: map[string]int{},
		finished: map[string]map[string]bool{}, next: map[string]int{}, sent: map[string]int{},
	}
	for group := range orderOf {
		l.finished[group] = map[string]bool{}
	}
	return l
}

func (l *ledger) publish(b *bus.Bus, topic bus.Topic[payment], random *rand.Rand) {
	p := payment{Account: random.IntN(accounts), Bad: random.IntN(40) == 0}
	if random.IntN(8) == 0 {
		p.Failures = 1 + random.IntN(3)
	}
	stream := fmt.Sprint(topic, "/", p.Account)
	p.N = l.sent[stream]
	l.sent[stream]++
	options := bus.PublishOptions{ID: fmt.Sprint(stream, "/", p.N)}
	if topic == reminded {
		options.Delay = time.Duration(random.IntN(3000)) * time.Millisecond
	}
	// One that is refused is published again, as an application would.
	l.w.eventually("a publish", func() bool { return topic.PublishWith(l.w.Context(), b, p, &options) == nil })
	l.mu.Lock()
	defer l.mu.Unlock()
	l.accepted[options.ID], l.bad[options.ID] = true, p.Bad
}

func (l *ledger) handle(ctx context.Context, p payment) error {
	time.Sleep(time.Duration(p.N%3) * time.Millisecond)
	e := eventOf(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	stream := fmt.Sprint(e.Group, "/", e.Key, "/", p.Account)
	if orderOf[e.Group] && e.Key != string(reminded) { // an earlier one may come twice, but none may be passed
		assert.LessOrEqual(l.w, p.N, l.next[stream], "%s has passed an earlier event in group %s", e.ID, e.Group)
	}
	if l.failed[e.Group+e.ID] < p.Failures {
		l.failed[e.Group+e.ID]++
		return errBoom
	}
	l.next[stream] = max(l.next[stream], p.N+1)
	l.finished[e.Group][e.ID] = true
	if p.Bad {
		return bus.Permanent(errBoom)
	}
	return nil
}

func (l *ledger) handleBatch(ctx context.Context, batch []payment) error {
	for i, e := range bus.EventsFrom(ctx) {
		if err := l.handle(bus.ContextWithEvent(ctx, e), batch[i]); err != nil {
			return err
		}
	}
	return nil
}

// subscribe joins the groups as a release does.
func (l *ledger) subscribe(b *bus.Bus, audits bool, groups ...string) (all []*bus.Subscription) {
	byAccount := func(p payment) string { return strconv.Itoa(p.Account) }
	options := map[string]bus.SubscribeOptions{
		"single": {Prefetch: 8}, "keyed": {MaxWorkers: 4, Prefetch: 2}, "exclusive": {Workers: 3, Exclusive: true}, "unordered": {Workers: 3},
		"batches": {Rate: 2000},
	}
	require.NoError(l.w, b.Wire(func() error {
		for _, group := range groups {
			var handlers []bus.Handler
			for _, topic := range []bus.Topic[payment]{charged, reminded, audited} {
				switch {
				case topic == audited && !audits:
				case group == "batches":
					handlers = append(handlers, topic.BatchHandler(6, 3*time.Millisecond, l.handleBatch))
				case group == "unordered":
					handlers = append(handlers, topic.Handler(l.handle))
				default:
					handlers = append(handlers, topic.KeyedHandler(byAccount, l.handle))
				}
			}
			o := options[group]
			o.Backoff = 5 * time.Millisecond
			all = append(all, l.w.subscribe(b, group, &o, handlers...))
		}
		return nil
	}))
	return all
}

// verify waits until each group has handled every event, or parked it if it is bad.
func (l *ledger) verify(b *bus.Bus) {
	for group := range orderOf {
		var missing []string
		defer func() { assert.Empty(l.w, missing, "group %s", group) }()
		l.w.eventually("group "+group, func() bool {
			listed, err := b.Parked(l.w.Context(), group)
			l.mu.Lock()
			defer l.mu.Unlock()
			parked := map[string]bool{}
			for _, e := range listed {
				parked[e.ID] = true
				require.True(l.w, l.bad[e.ID], "%s was parked in group %s: %s", e.ID, group, e.Error)
			}
			missing = nil
			for id := range l.accepted {
				if !l.finished[group][id] || l.bad[id] && !parked[id] {
					missing = append(missing, id)
				}
			}
			return err == nil && len(missing) == 0
		})
	}
}

// TestAMixOfAllTroubles has bursts, failing handlers, deploys that add and drop a
// handler, pauses, cut connections and restarts of the broker.
func TestAMixOfAllTroubles(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			contract(t, func(w *world) {
				random, l, publisher := rand.New(rand.NewPCG(seed, 0)), newLedger(w), w.open()
				var main, second *bus.Bus
				var subscriptions []*bus.Subscription
				stop := func(b *bus.Bus, patience time.Duration) {
					if b != nil {
						_, _ = b.Shutdown(w.within(patience)) // what it leaves is the next one's
					}
				}
				deploy := func(audits bool) {
					stop(main, time.Duration(random.IntN(20))*time.Millisecond)
					main = w.open()
					subscriptions = l.subscribe(main, audits, "single", "keyed", "exclusive", "unordered", "batches")
				}
				deploy(true)
				for range 40 {
					switch random.IntN(12) {
					case 0:
						deploy(random.IntN(2) == 0)
					case 1:
						stop(second, 10*time.Millisecond)
						second = w.open()
						l.subscribe(second, random.IntN(2) == 0, "exclusive", "unordered")
					case 2:
						w.cut()
					case 3:
						if w.restart != nil {
							w.restart()
						}
					case 4:
						subscriptions[random.IntN(len(subscriptions))].Pause()
					case 5:
						for _, s := range subscriptions {
							s.Resume()
						}
					case 6:
						time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
					default:
						for range random.IntN(30) {
							l.publish(publisher, []bus.Topic[payment]{charged, charged, charged, audited, audited, reminded}[random.IntN(6)], random)
						}
					}
				}
				stop(second, 10*time.Millisecond)
				deploy(true)
				l.verify(publisher)
			})
		})
	}
}
