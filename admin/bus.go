package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// parkedQueuePrefix names the queue whose permissions count for a group's parked events.
const parkedQueuePrefix = "bus.parked."

// isBusScratchQueue reports whether a bus has made the queue for one subscription,
// process or event. Such names never come back, so they get no metrics.
func isBusScratchQueue(q *warren.Queue) bool {
	name := q.Name()
	return strings.HasPrefix(name, "bus.attempts.") ||
		strings.HasPrefix(name, "bus.") && !strings.HasPrefix(name, "bus.method.") && !q.Info().Durable
}

// enterBus admits those who may enter the default virtual host, where a bus is.
func (c *call) enterBus() (err error) {
	if c.bus == nil {
		return &problem{http.StatusNotFound, errNotFound.Kind, "there is no bus: see admin.Options.Bus"}
	}
	if !c.mayEnter(warren.DefaultVirtualHost) {
		return notAuthorised("User not authorised to access virtual host")
	}
	c.vhost, err = c.broker.VirtualHost(warren.DefaultVirtualHost)
	return err
}

func busProblem(err error) error {
	if errors.Is(err, bus.ErrClosed) {
		return &problem{http.StatusServiceUnavailable, "unavailable", err.Error()}
	}
	return err
}

type busGroup struct {
	Name     string   `json:"name"`
	Topics   []string `json:"topics"`
	Members  int      `json:"members"`
	Waiting  int      `json:"waiting"`
	SetAside int      `json:"set_aside"`
	Parked   int      `json:"parked"`
	Oldest   int64    `json:"oldest_seconds"`
	Retries  uint64   `json:"retries"`
}

func (c *call) listGroups() (any, error) {
	if err := c.enterBus(); err != nil {
		return nil, err
	}
	groups, err := c.bus.Groups(c.r.Context())
	list := []busGroup{}
	for _, g := range groups {
		list = append(list, busGroup{g.Name, append([]string{}, g.Topics...), g.Members, g.Waiting, g.SetAside, g.Parked, int64(g.Oldest / time.Second), g.Retries})
	}
	return list, busProblem(err)
}

type parkedEvent struct {
	Ref             string            `json:"ref"`
	ID              string            `json:"id"`
	Topic           string            `json:"topic"`
	Headers         map[string]string `json:"headers"`
	Payload         string            `json:"payload"`
	PayloadEncoding string            `json:"payload_encoding"`
	PayloadBytes    int               `json:"payload_bytes"`
	Attempts        int               `json:"attempts"`
	Error           string            `json:"error"`
	Published       time.Time         `json:"published,omitzero"`
	Parked          time.Time         `json:"parked,omitzero"`
}

const (
	mostParkedShown = 1000
	longestPayload  = 16 << 10 // that is shown of a parked event
)

// refOf tells apart the parked events that their publishers have given one ID, or none.
func refOf(e bus.ParkedEvent) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q %q %d %d ", e.ID, e.Key, e.Headers, e.Error, e.Published.Unix(), e.Time.Unix())
	sum.Write(e.Body)
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

func describeParked(e bus.ParkedEvent) parkedEvent {
	p := parkedEvent{
		Ref: refOf(e), ID: e.ID, Topic: e.Key, Headers: e.Headers, PayloadBytes: len(e.Body),
		Attempts: e.Attempt, Error: e.Error, Published: e.Published, Parked: e.Time,
	}
	if shown := e.Body[:min(len(e.Body), longestPayload)]; utf8.Valid(e.Body) {
		p.Payload, p.PayloadEncoding = strings.ToValidUTF8(string(shown), ""), "string"
	} else {
		p.Payload, p.PayloadEncoding = base64.StdEncoding.EncodeToString(shown), "base64"
	}
	return p
}

// listParked shows some of a group's parked events, oldest first.
func (c *call) listParked() (any, error) {
	group := c.part("group")
	if err := c.enterBus(); err != nil {
		return nil, err
	}
	if err := c.checkRead(parkedQueuePrefix + group); err != nil {
		return nil, err
	}
	query := c.r.URL.Query()
	skip, err := natural("skip", cmp.Or(query.Get("skip"), "0"))
	if err != nil {
		return nil, err
	}
	count, err := strconv.Atoi(cmp.Or(query.Get("count"), "100"))
	if err != nil || count < 1 || count > mostParkedShown {
		return nil, badRequest(fmt.Sprintf("count must be a number from 1 to %d", mostParkedShown))
	}
	list := []parkedEvent{}
	// Unlike Parked, a replay that chooses none does not hold all their bodies at once.
	_, err = c.bus.Replay(c.r.Context(), group, func(e bus.ParkedEvent) bool {
		if skip > 0 {
			skip--
		} else if len(list) < count {
			list = append(list, describeParked(e))
		}
		return false
	})
	return list, busProblem(err)
}

func (c *call) replayParked() (any, error) {
	if err := c.enterBus(); err != nil {
		return nil, err
	}
	if err := c.checkPublish(""); err != nil {
		return nil, err
	}
	return c.removeParked(c.bus.Replay)
}

func (c *call) discardParked() (any, error) {
	if err := c.enterBus(); err != nil {
		return nil, err
	}
	return c.removeParked(c.bus.Discard)
}

// removeParked wants to be told which, so that an empty request discards nothing.
func (c *call) removeParked(remove func(context.Context, string, func(bus.ParkedEvent) bool) (int, error)) (any, error) {
	group := c.part("group")
	var which struct {
		IDs  []string `json:"ids"`
		Refs []string `json:"refs"`
		All  bool     `json:"all"`
	}
	if err := cmp.Or(c.checkRead(parkedQueuePrefix+group), read(c, &which, largestBody)); err != nil {
		return nil, err
	}
	if which.All == (len(which.IDs)+len(which.Refs) > 0) {
		return nil, badRequest(`the body must have "ids" or "refs", or else "all": true`)
	}
	ids, refs := map[string]bool{}, map[string]int{}
	for _, id := range which.IDs {
		ids[id] = true
	}
	for _, ref := range which.Refs {
		refs[ref]++
	}
	count, err := remove(c.r.Context(), group, func(e bus.ParkedEvent) bool {
		if len(refs) > 0 { // or each body would be hashed for nothing
			if ref := refOf(e); refs[ref] > 0 {
				refs[ref]-- // events that are alike in everything have the same
				return true
			}
		}
		return which.All || ids[e.ID]
	})
	return map[string]int{"count": count}, busProblem(err)
}

var groupMetrics = []struct {
	name, help string
	value      func(*bus.GroupInfo) uint64
}{
	{"warren_bus_group_waiting", "Events that are not yet handled or parked.", func(g *bus.GroupInfo) uint64 { return uint64(g.Waiting) }},
	{"warren_bus_group_oldest_age_seconds", "The age of the oldest waiting event.", func(g *bus.GroupInfo) uint64 { return uint64(g.Oldest / time.Second) }},
	{"warren_bus_group_retries_total", "Failed attempts that this bus has scheduled again.", func(g *bus.GroupInfo) uint64 { return g.Retries }},
	{"warren_bus_group_parked", "Events that the group has given up on.", func(g *bus.GroupInfo) uint64 { return uint64(g.Parked) }},
	{"warren_bus_group_members", "Buses that are taking the group's events.", func(g *bus.GroupInfo) uint64 { return uint64(g.Members) }},
}

// busMetrics leaves the broker's own metrics readable when the bus has shut down.
func (c *call) busMetrics(e *exposition) {
	if c.bus == nil {
		return
	}
	groups, err := c.bus.Groups(c.r.Context())
	var up uint64
	if err == nil {
		up = 1
	}
	e.single("warren_bus_up", "1 if the bus could list its groups.", up)
	for _, m := range groupMetrics {
		e.family(m.name, m.help)
		for i := range groups {
			e.sample(m.name, "{group="+label(groups[i].Name)+"}", m.value(&groups[i]))
		}
	}
}
