package warren

import (
	"slices"
	"time"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/property"
)

const deathHeader = "x-death"

// Death is one entry of the "x-death" header: the deaths of a message in one
// queue for one reason. All but Count describe the first of them.
type Death struct {
	Queue  string
	Reason string // "rejected", "expired", "maxlen" or "delivery_limit"
	Count  int
	Time   time.Time
	// Exchange and RoutingKeys are those by which the message reached Queue.
	Exchange    string
	RoutingKeys []string
	// OriginalExpiration is the expiration that the message had, as AMQP writes it.
	OriginalExpiration string
}

// Deaths returns the message's "x-death" header, latest first, or nil if it has
// none. It passes over whatever in the header is not a table.
func (d Delivery) Deaths() []Death { return parseDeaths(d.content()) }

func parseDeaths(p *message.Packed) (deaths []Death) {
	for item := range p.Properties().Headers().Get(deathHeader).Items() {
		t, ok := item.Table()
		if !ok {
			continue
		}
		text := func(name string) string {
			s, _ := t.Get(name).Text()
			return s
		}
		count, _ := t.Get("count").Int()
		at, _ := t.Get("time").Decode().(time.Time)
		deaths = append(deaths, Death{
			Queue: text("queue"), Reason: text("reason"), Count: int(count), Time: at,
			Exchange: text("exchange"), RoutingKeys: texts(t.Get("routing-keys")),
			OriginalExpiration: text("original-expiration"),
		})
	}
	return deaths
}

func (d Death) table() Table {
	t := Table{
		"queue": d.Queue, "reason": d.Reason, "count": d.Count, "time": d.Time,
		"exchange": d.Exchange, "routing-keys": d.RoutingKeys,
	}
	if d.OriginalExpiration != "" {
		t["original-expiration"] = d.OriginalExpiration
	}
	return t
}

// recordDeath returns p's history with this death in front. An x-death header
// that a publisher supplied is not part of it.
func recordDeath(p *message.Packed, queue string, reason Reason) []Death {
	var deaths []Death
	if p.Has(message.Died) {
		deaths = parseDeaths(p)
	}
	death := Death{Queue: queue, Reason: reason.String(), Time: time.Now(), Exchange: p.Exchange(), RoutingKeys: visibleKeys(p)}
	death.OriginalExpiration, _ = p.Properties().Get(property.Expiration)
	if i := slices.IndexFunc(deaths, func(d Death) bool { return d.Queue == queue && d.Reason == death.Reason }); i >= 0 {
		death = deaths[i]
		deaths = slices.Delete(deaths, i, i+1)
	}
	death.Count++
	return slices.Insert(deaths, 0, death)
}

// visibleKeys returns the keys that p was routed by, without those of BCC.
func visibleKeys(p *message.Packed) []string {
	keys := []string{p.Key()}
	if p.Has(message.HasOtherKeys) {
		keys = append(keys, texts(p.Properties().Headers().Get("CC"))...)
	}
	return keys
}
