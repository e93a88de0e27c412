package warren

import (
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/field"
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
// none. It skips entries that are not tables.
func (d Delivery) Deaths() (deaths []Death) {
	for item := range field.Value(strings.Clone(string(historyOf(d.content().Properties())))).Items() {
		if t, ok := item.Table(); ok {
			deaths = append(deaths, parseDeath(t))
		}
	}
	return deaths
}

func lastDeath(properties property.List) (_ Death, ok bool) {
	for item := range field.Value(historyOf(properties)).Items() {
		if t, ok := item.Table(); ok {
			return parseDeath(t), true
		}
	}
	return Death{}, false
}

func parseDeath(t field.Table) Death {
	count, _ := t.Get("count").Int()
	at, _ := t.Get("time").Decode().(time.Time)
	return Death{
		Queue: textIn(t, "queue"), Reason: textIn(t, "reason"), Count: int(count), Time: at,
		Exchange: textIn(t, "exchange"), RoutingKeys: texts(t.Get("routing-keys")),
		OriginalExpiration: textIn(t, "original-expiration"),
	}
}

func textIn(t field.Table, name string) string {
	text, _ := t.Get(name).Text()
	return text
}

// deathHistory is an encoded "x-death" header. It is searched and extended in that
// form, since a message that passes through many queues has a long one.
type deathHistory field.Value

func historyOf(properties property.List) deathHistory {
	return deathHistory(properties.Headers().Get(deathHeader))
}

// mayName reports false if no entry has that queue.
func (h deathHistory) mayName(queue string) bool {
	var room [maxName + 16]byte
	return strings.Contains(string(h), message.View(field.AppendText(room[:0], "queue", queue)))
}

// isCycle reports whether the message has died in queue before, and no consumer
// has rejected it since. Such a loop would never end.
func (h deathHistory) isCycle(queue string) bool {
	if !h.mayName(queue) {
		return false
	}
	for item := range field.Value(h).Items() {
		switch death, _ := item.Table(); {
		case textIn(death, "reason") == ReasonRejected.String():
			return false
		case textIn(death, "queue") == queue:
			return true
		}
	}
	return false
}

// with returns the history with a death of c in front. If c has died there for that
// reason before, that entry moves to the front, and its count goes up.
func (h deathHistory) with(c *message.Contents, queue string, reason Reason) deathHistory {
	items, start := field.Value(h).EncodedItems(), 0
	if h.mayName(queue) {
		for item := range field.Value(h).Items() {
			if death, _ := item.Table(); textIn(death, "queue") == queue && textIn(death, "reason") == reason.String() {
				count, _ := death.Get("count").Int()
				again := field.Table(field.AppendInt(nil, "count", count+1)) + death.Without("count")
				return deathHistory(field.Array(again, items[:start], items[start+len(item):]))
			}
			start += len(item)
		}
	}
	keys := []string{c.Key} // those of BCC stay hidden
	if c.OtherKeys != "" {
		keys = append(keys, texts(c.Properties.Headers().Get("CC"))...)
	}
	death := field.AppendInt(make([]byte, 0, 256), "count", 1)
	death = field.AppendText(death, "exchange", c.Exchange)
	if expiration, ok := c.Properties.Get(property.Expiration); ok {
		death = field.AppendText(death, "original-expiration", expiration)
	}
	death = field.AppendText(death, "queue", queue)
	death = field.AppendText(death, "reason", reason.String())
	death = field.AppendField(death, "routing-keys", field.Texts(keys))
	death = field.AppendTime(death, "time", time.Now().Unix())
	return deathHistory(field.Array(field.Table(message.View(death)), items))
}

// recordDeath rewrites c's properties as they go to a dead-letter exchange, and
// returns its history. An x-death header that a publisher supplied is not part of
// it. No size limit applies: a history that was left out could not cut a cycle.
func recordDeath(c *message.Contents, queue string, reason Reason) (history deathHistory) {
	isFirst := !c.Has(message.Died)
	if !isFirst {
		history = historyOf(c.Properties)
	}
	history = history.with(c, queue, reason)

	before := c.Properties.Headers()
	headers := make([]byte, 0, len(before)+512)
	for name, value := range before.All() {
		if name != deathHeader && !slices.Contains(lastDeathHeaders, name) && (!isFirst || !slices.Contains(firstDeathHeaders, name)) {
			headers = field.AppendField(headers, name, value)
		}
	}
	headers = field.AppendField(headers, deathHeader, field.Value(history))
	summarise := func(names []string) {
		for i, text := range [...]string{c.Exchange, queue, reason.String()} {
			headers = field.AppendText(headers, names[i], text)
		}
	}
	if isFirst {
		summarise(firstDeathHeaders)
	}
	summarise(lastDeathHeaders)

	if c.Has(message.Expires) {
		c.Properties = c.Properties.Without(property.Expiration)
	}
	c.Properties = c.Properties.With(property.Headers, message.View(headers))
	c.Flags = c.Flags&^(message.Expires|message.Recovered) | message.Died
	return history
}

var (
	firstDeathHeaders = []string{"x-first-death-exchange", "x-first-death-queue", "x-first-death-reason"}
	lastDeathHeaders  = []string{"x-last-death-exchange", "x-last-death-queue", "x-last-death-reason"}
)
