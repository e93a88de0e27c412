package warren_test

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/store"
)

// survivors is all that a client can learn of a broker that nobody is using.
type survivors struct {
	VirtualHosts []warren.VirtualHostInfo
	Users        []warren.User
	Permissions  []warren.Permissions
	Messages     map[string][]string
}

func survivorsOf(b *warren.Broker) survivors {
	s := survivors{b.Snapshot().VirtualHosts, b.Users(), b.Permissions(), map[string][]string{}}
	for _, v := range s.VirtualHosts {
		for i, info := range v.Queues {
			v.Queues[i].Counters, v.Queues[i].Bytes = warren.Counters{}, 0
			q := must(must(b.VirtualHost(v.Name)).Queue(info.Name))
			for d, ok, _ := q.Get(); ok; d, ok, _ = q.Get() {
				s.Messages[v.Name+" "+info.Name] = append(s.Messages[v.Name+" "+info.Name], fmt.Sprintf("%s %s %+v", d.Exchange(), d.RoutingKey(), d.Message()))
			}
		}
	}
	return s
}

// declareOneOfEach declares one of everything, some of which it then changes or deletes.
func declareOneOfEach(t *testing.T, b *warren.Broker) {
	v := must(b.DeclareVirtualHost("shop", nil))
	must(b.DeclareVirtualHost("shop", &warren.VirtualHostOptions{Description: "odd \xff name", DefaultQueueType: warren.Quorum}))
	x := must(v.DeclareExchange("orders", warren.Headers, &warren.ExchangeOptions{AlternateExchange: "amq.fanout"}))
	inner := must(v.DeclareExchange("inner", warren.Topic, &warren.ExchangeOptions{Durable: true, Internal: true, AutoDelete: true, Delayed: true}))
	q := must(v.DeclareQueue("billing", &warren.QueueOptions{Durable: true, MaxLength: 7}))
	must(q.Bind(x, "", warren.Table{"x-match": "any", "n": int16(1)}))
	must(v.DeclareQueue("single", &warren.QueueOptions{Durable: true, AutoDelete: true, SingleActiveConsumer: true}))
	must(q.Bind(inner, "a.#", nil))
	must(inner.Bind(must(v.Exchange("amq.topic")), "#", nil))
	must(must(v.DeclareQueue("not durable", nil)).Bind(x, "", nil))
	ttl := func(n int) warren.Table { return warren.Table{"message-ttl": n} }
	require.NoError(t, errors.Join(
		must(q.Bind(x, "unbound", nil)).Unbind(),
		must(v.DeclareExchange("deleted", warren.Direct, nil)).Delete(nil),
		onlyError(must(v.DeclareQueue("deleted", durable)).Delete(nil)),
		v.SetPolicy(warren.Policy{Name: "p", Pattern: "^b", Definition: ttl(1)}),
		v.SetPolicy(warren.Policy{Name: "p", Pattern: "^bill", Priority: -3, Definition: ttl(90_000)}),
		v.SetPolicy(warren.Policy{Name: "p", Operator: true, Definition: ttl(60_000)}),
		v.SetPolicy(warren.Policy{Name: "deleted", Definition: ttl(1)}),
		v.DeletePolicy("deleted"),
		b.SetUser(warren.User{Name: "app", Password: "old"}),
		b.SetPermissions(warren.Permissions{User: "app", VirtualHost: "shop"}),
		b.SetPermissions(warren.Permissions{User: "app", VirtualHost: "shop", Configure: "a", Write: "b", Read: "c"}),
		b.SetPermissions(warren.Permissions{User: "app", VirtualHost: "/"}),
		b.DeletePermissions("app", "/"),
		b.SetUser(warren.User{Name: "app", Password: "new", HashAlgorithm: warren.SHA512, Tags: []string{"monitoring"}}),
		x.Publish(t.Context(), "key", warren.Message{
			Body: []byte("full"), Headers: warren.Table{"n": int16(1), "CC": []string{"other"}}, ContentType: "a", Priority: 3,
			Expiration: time.Hour, Timestamp: time.Unix(1e9, 0), AppID: "b",
		}),
	))
}

func TestAStoreKeepsWhatARestartKeeps(t *testing.T) {
	d := new(disk)
	b := d.open(t)
	declareOneOfEach(t, b)
	recovered := d.crash().open(t)
	require.NoError(t, b.Restart())

	want := survivorsOf(b)
	require.Len(t, want.Messages["shop billing"], 1)
	assert.Equal(t, want, survivorsOf(recovered))
	assert.NoError(t, onlyError(recovered.Authenticate(warren.Credentials{User: "app", Password: "new"})))
}

func TestDeletingLeavesNothingBehindWhereverACrashCutsIt(t *testing.T) {
	d := new(disk)
	b := d.open(t)
	declareOneOfEach(t, b)
	start := len(d.crash().log)
	deleteAll := func(b *warren.Broker) {
		for _, u := range b.Users() {
			require.NoError(t, b.DeleteUser(u.Name))
		}
		for _, v := range b.VirtualHosts() {
			require.NoError(t, v.Delete())
		}
		require.NoError(t, b.Close())
	}
	deleteAll(b)

	for cut := start; cut <= len(d.log); cut++ {
		image := &disk{log: slices.Clone(d.log[:cut])}
		deleteAll(image.open(t))
		assert.Equal(t, [store.Tables]int{store.Definitions: 1}, image.size(), "cut at %d", cut)
	}
	assert.Empty(t, d.open(t).Users(), "guest does not come back")
}

func TestRecoveredMessagesAreMarkedUntilTheyAreDeadLettered(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		work := must(b.DeclareQueue("work", deadLetteringTo("q", warren.QueueOptions{})))
		publishPersistent(t, work, "held", "ready")
		get(t, work)

		b = d.crash().open(t)
		work = must(b.Queue("work"))
		publishPersistent(t, work, "new")
		assert.Equal(t, []string{"held*", "ready*", "new"}, peekStarred(work))
		require.NoError(t, get(t, work).Reject())
		assert.Equal(t, []string{"held"}, peekStarred(must(b.Queue("q"))))
	})
}

func TestDeadlinesAndDelaysRunOnWhileTheBrokerIsDown(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		publishPersistent(t, q, "old")
		work, later := must(b.DeclareQueue("work", deadLetteringTo("q", warren.QueueOptions{}))), delayingFor(b, q)
		for _, minutes := range []time.Duration{1, 3} {
			expiring, delayed := persistent(fmt.Sprint("expired ", int(minutes))), persistent(fmt.Sprint("delayed ", int(minutes)))
			expiring.Expiration, delayed.Delay = minutes*time.Minute, minutes*time.Minute+time.Second
			require.NoError(t, errors.Join(work.Publish(t.Context(), expiring), later.Publish(t.Context(), "", delayed)))
		}
		require.NoError(t, b.Close())
		time.Sleep(2 * time.Minute)

		b = d.open(t)
		time.Sleep(time.Minute - 1)
		assert.Equal(t, []string{"old", "expired 1", "delayed 1"}, waitingIn(b, "q"))
		time.Sleep(1 + time.Second)
		synctest.Wait()
		assert.Equal(t, []string{"expired 3", "delayed 3"}, waitingIn(b, "q")[3:])
	})
}

func TestAnUnusedQueueStillExpiresAfterRecovery(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		must(b.DeclareQueue("leased", &warren.QueueOptions{Durable: true, Expires: time.Minute}))
		b = d.crash().open(t)
		must(b.Queue("leased"))
		time.Sleep(time.Minute + time.Second)
		assert.ErrorIs(t, onlyError(b.Queue("leased")), warren.ErrNotFound)
	})
}

func TestCloseStoresWhatAnAutoAckConsumerHasRead(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		publishPersistent(t, q, "read", "unread")
		<-must(q.Consume(t.Context(), &warren.ConsumeOptions{AutoAck: true})).Deliveries()
		require.NoError(t, b.Close())
		assert.Equal(t, []string{"unread"}, waitingIn(d.open(t), "q"))
	})
}

func TestOpenRefusesARecordThatItCannotReadAndWritesNothing(t *testing.T) {
	for table := range store.Messages {
		d := new(disk)
		require.NoError(t, d.open(t).Close())
		d = d.crash()
		d.log = append(d.log, store.Change{Table: table, Key: 99, Head: []byte{}, Tail: "\xff"})

		_, err := warren.Open(&warren.Options{Store: d})
		assert.ErrorIs(t, err, warren.ErrStore)
		assert.ErrorContains(t, err, "record 99")
		assert.Zero(t, d.writes)
		assert.True(t, d.closed)
	}
}

// Whatever a client does, the disk is right at the end, and has lost nothing at any moment before.
func TestRandomUseOfAStore(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		rapid.SyncTest(rt, func(rt *rapid.T) {
			d := new(disk)
			b := must(warren.Open(&warren.Options{Store: d, Logger: slog.New(slog.DiscardHandler)}))
			defer b.Close()
			safe := useAtRandom(rt, d, b)
			require.NoError(rt, b.Restart())
			time.Sleep(time.Second)
			synctest.Wait()

			image := d.crash()
			cut := rapid.IntRange(0, len(image.log)).Draw(rt, "cut")
			early := reopen(&disk{log: slices.Clone(image.log[:cut])}).Messages
			for body, s := range safe {
				if s.from <= cut && cut <= s.until {
					require.Contains(rt, fmt.Sprint(early), fmt.Sprintf("%v", []byte(body)), "%s is lost", body)
				}
			}
			// The turns of a quorum queue's priorities are not kept, so none are used.
			require.Equal(rt, survivorsOf(b), reopen(image))
		})
	})
}

func reopen(d *disk) survivors {
	b := must(warren.Open(&warren.Options{Store: d, Logger: slog.New(slog.DiscardHandler)}))
	defer b.Close()
	return survivorsOf(b)
}

// span is the lengths of the disk's log at which a message was confirmed and not acked.
type span struct{ from, until int }

func useAtRandom(t *rapid.T, d *disk, b *warren.Broker) map[string]span {
	x := must(b.Exchange("amq.fanout"))
	queues := []*warren.Queue{
		must(b.DeclareQueue("last", deadLetteringTo("classic", warren.QueueOptions{MaxPriority: 2}))),
		must(b.DeclareQueue("classic", deadLetteringTo("limited", warren.QueueOptions{}))),
		must(b.DeclareQueue("limited", deadLetteringTo("endless", warren.QueueOptions{Type: warren.Quorum, DeliveryLimit: 2}))),
		must(b.DeclareQueue("endless", deadLetteringTo("last", warren.QueueOptions{Type: warren.Quorum, DeliveryLimit: warren.Unlimited}))),
	}
	for _, q := range queues[1:] {
		must(q.Bind(x, "", nil))
	}
	safe := map[string]span{}
	var held []warren.Delivery
	for i := range rapid.IntRange(1, 60).Draw(t, "steps") {
		q, m := queues[rapid.IntRange(0, len(queues)-1).Draw(t, "queue")], persistent(fmt.Sprint("m", i))
		m.Priority = uint8(i % 3)
		switch step := rapid.IntRange(0, 9).Draw(t, "step"); {
		case step == 0:
			require.NoError(t, x.Publish(t.Context(), "", m))
			safe[string(m.Body)] = span{len(d.crash().log), math.MaxInt}
		case step == 1:
			require.NoError(t, q.Publish(t.Context(), m))
			safe[string(m.Body)] = span{len(d.crash().log), math.MaxInt}
		case step == 2:
			require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte("transient"), DeliveryMode: warren.Transient}))
		case step == 3:
			d.fail(errDiskFull)
			time.Sleep(time.Second)
			d.fail(nil)
			require.NoError(t, q.Publish(t.Context(), persistent("after a failure")))
		case step < 7 || len(held) == 0:
			if got, ok, _ := q.Get(); ok {
				held = append(held, got)
			}
		default:
			k := rapid.IntRange(0, len(held)-1).Draw(t, "delivery")
			if s, known := safe[held[k].BodyString()]; known && step == 7 {
				safe[held[k].BodyString()] = span{s.from, min(s.until, len(d.crash().log))}
			}
			require.NoError(t, []func() error{held[k].Ack, held[k].Nack, held[k].Reject}[step-7]())
			held = slices.Delete(held, k, k+1)
		}
	}
	return safe
}

func TestADefinitionOfAnyLengthIsRecovered(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		publishPersistent(t, q, "a")
		long := warren.VirtualHostOptions{Description: strings.Repeat("x", 200_000)}
		must(b.DeclareVirtualHost("/", &long))
		recovered := d.crash().open(t)
		assert.Equal(t, []string{"a"}, waitingIn(recovered, "q"))
		assert.Len(t, must(recovered.VirtualHost("/")).Info().Description, 200_000)
	})
}

func TestARecoveredDelayedMessageIsMarkedAsRedelivered(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, q *warren.Queue) {
		x := must(b.DeclareExchange("x", warren.Fanout, &warren.ExchangeOptions{Delayed: true}))
		must(q.Bind(x, "", nil))
		require.NoError(t, x.Publish(t.Context(), "", warren.Message{Delay: time.Second}))
		image := d.crash()
		assert.False(t, must(q.Next(t.Context())).Redelivered())
		assert.True(t, get(t, must(image.open(t).Queue("q"))).Redelivered())
	})
}

func TestWhatExpiredWhileTheBrokerWasDownMakesRoomForDeadLetters(t *testing.T) {
	onDisk(t, func(t *testing.T, d *disk, b *warren.Broker, _ *warren.Queue) {
		const pairs = 20 // since queues come back in any order
		for i := range pairs {
			name := fmt.Sprint("dead", i)
			publishPersistent(t, must(b.DeclareQueue(name, &warren.QueueOptions{
				Durable: true, MessageTTL: time.Minute, MaxLength: 1, Overflow: warren.RejectPublish,
			})), "stale")
			publishPersistent(t, must(b.DeclareQueue(fmt.Sprint("work", i), deadLetteringTo(name, warren.QueueOptions{MessageTTL: time.Hour}))), "letter")
		}
		image := d.crash()
		letPass(time.Hour)
		assert.Equal(t, pairs, image.open(t).Totals().Ready)
	})
}
