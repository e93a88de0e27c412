package browsertest

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
	"github.com/warren/warren/bus"
)

var quiet = slog.New(slog.DiscardHandler)

// server has a broker's page under a prefix and behind a login.
type server struct {
	*warren.Broker
	origin string
	http   *httptest.Server
	gate   sync.RWMutex // requests wait while it is locked
	down   atomic.Bool
}

// newServer makes a broker, unless it is given a bus.
func newServer(t *testing.T, events *bus.Bus) *server {
	s := new(server)
	if events != nil {
		s.Broker = events.Broker()
	} else {
		s.Broker = must(warren.Open(&warren.Options{Logger: quiet}))
	}
	handler := http.StripPrefix("/broker", admin.New(s.Broker, &admin.Options{LocalGuest: true, Bus: events}))
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<!doctype html>") })
	mux.HandleFunc("/broker/", func(w http.ResponseWriter, r *http.Request) {
		s.gate.RLock()
		down := s.down.Load()
		s.gate.RUnlock()
		if down {
			panic(http.ErrAbortHandler)
		}
		handler.ServeHTTP(w, r)
	})
	s.http = httptest.NewServer(mux)
	s.origin = s.http.URL
	t.Cleanup(func() {
		s.Close()
		s.http.Close()
	})
	return s
}

// freeze makes the server act as a stopped process does: it takes requests, and answers none.
func (s *server) freeze(t *testing.T) (thaw func()) {
	s.gate.Lock()
	thaw = sync.OnceFunc(s.gate.Unlock)
	t.Cleanup(thaw)
	return thaw
}

// crash breaks every connection, until the server is mended.
func (s *server) crash() (mend func()) {
	s.down.Store(true)
	s.http.CloseClientConnections()
	return func() { s.down.Store(false) }
}

func (s *server) fanout(name string) *warren.Exchange {
	return must(s.DeclareExchange(name, warren.Fanout, nil))
}

func (s *server) queue(name string) *warren.Queue { return must(s.Queue(name)) }

func (s *server) publish(exchange, key, body string) {
	m := warren.Message{Body: []byte(body), ContentType: "application/json", Headers: warren.Table{"shop": "web"}}
	check(must(s.Exchange(exchange)).Publish(context.Background(), key, m))
}

// reject has a queue give up on its next message.
func (s *server) reject(queue string) {
	check(must(s.queue(queue).Next(context.Background())).Reject())
}

// bodies returns those of a queue's ready messages.
func (s *server) bodies(queue string) (all []string) {
	for _, d := range must(s.queue(queue).Peek(1000)) {
		all = append(all, d.BodyString())
	}
	return all
}

// newShop has 12 paid orders behind it, of which billing has rejected one.
func newShop(t *testing.T) *tab {
	p := newTab(t)
	orders := must(p.DeclareExchange("orders", warren.Topic, &warren.ExchangeOptions{AlternateExchange: "unrouted"}))
	notify, failed, unrouted := p.fanout("notify"), p.fanout("failed"), p.fanout("unrouted")
	must(notify.Bind(orders, "order.*.shipped", nil))
	for _, q := range []struct {
		name        string
		from        *warren.Exchange
		key, deadTo string
		consumers   int
	}{
		{"billing", orders, "order.*.paid", "failed", 0}, {"shipping.eu", orders, "order.eu.paid", "failed", 3},
		{"shipping.us", orders, "order.us.paid", "failed", 2}, {"audit", orders, "order.#", "", 1},
		{"email", notify, "", "", 2}, {"sms", notify, "", "", 1}, {"parked", failed, "", "", 0}, {"strays", unrouted, "", "", 0},
	} {
		declared := must(p.DeclareQueue(q.name, &warren.QueueOptions{Durable: true, DeadLetterExchange: q.deadTo}))
		must(declared.Bind(q.from, q.key, nil))
		for range q.consumers {
			must(declared.Consume(t.Context(), &warren.ConsumeOptions{Prefetch: 1}))
		}
	}
	for i := range 12 {
		p.publish("orders", "order.eu.paid", fmt.Sprintf(`{"order": %d, "total": "%d.50 EUR"}`, 1001+i, 19+7*i))
	}
	p.reject("billing")
	return p
}
