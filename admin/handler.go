// Package admin shows the inside of a [warren.Broker] over HTTP: a page for
// people, RabbitMQ's management API for scripts, and metrics for Prometheus.
//
// The handler can go under any prefix of an application's own server:
//
//	mux.Handle("/broker/", http.StripPrefix("/broker", admin.New(b, nil)))
//
// The page is then at /broker/, the API at /broker/api/ and the metrics at
// /broker/metrics.
//
// By default all but the page's static files needs the login of one of the broker's
// users, other than "guest". So a new broker admits nobody until you add a user, as the
// example does, or set [Options].LocalGuest or [Options].GuardedByApplication.
package admin

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
)

// Options configure a handler. The zero value is the safest.
type Options struct {
	// Bus adds that bus's groups and parked events to the page, the API and the metrics.
	// Pass its [bus.Bus.Broker] to [New].
	Bus *bus.Bus
	// GuardedByApplication turns the login off, and makes everybody who reaches the
	// handler an administrator. Set it only behind the application's own access check.
	GuardedByApplication bool
	// LocalGuest lets "guest" log in from this machine. Set it only if no proxy
	// is in front, as one can make everybody look local. A request that shows signs
	// of a proxy does not count as local even so.
	LocalGuest bool
	// Listeners are where the program serves the broker.
	Listeners []Listener
	// Backups, if it is set, lets administrators back up the broker's store. Each
	// backup is a new directory in this one.
	Backups string
	// Faults, if it is set, lets administrators make the broker misbehave, and
	// erase all that it holds, under /api/warren/. It is for tests.
	Faults *Faults
}

type handler struct {
	broker  *warren.Broker
	options Options
	limits  *limits
	origins http.CrossOriginProtection
	started time.Time
	sampler *sampler

	blocking sync.Mutex
	lift     func() // ends the block that was asked for last
}

// New returns the handler for b. Options may be nil.
//
// For a bus on RabbitMQ, whose Broker is nil, b may be nil. The handler then shows the bus
// beside an empty broker, whose only user is "guest". To have other users, pass a broker
// that has them.
func New(b *warren.Broker, options *Options) http.Handler {
	if b == nil && (options == nil || options.Bus == nil) {
		panic("admin: New needs a broker, or a bus in Options.Bus")
	}
	if b == nil {
		b = warren.New() // which has nothing running, and so needs no closing
	}
	h := &handler{broker: b, limits: newLimits(), started: time.Now(), sampler: newSampler(b), lift: func() {}}
	if options != nil {
		h.options = *options
	}
	return h
}

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	c := &call{handler: h, w: w, r: r}
	defer c.end()
	c.bus = h.options.Bus
	c.limitTransfers()
	result, err := h.serve(c)
	c.respond(result, err)
}

func (h *handler) serve(c *call) (result any, err error) {
	if err := h.origins.Check(c.r); err != nil {
		return nil, &problem{http.StatusForbidden, "forbidden", err.Error()}
	}
	if isPageFile(c.r) {
		return c.pageFile()
	}
	if !hasKnownPrefix(c.r) {
		return nil, errUnknownPrefix
	}
	if err := h.logIn(c); err != nil {
		return nil, err
	}
	if !h.limits.requests.tryAcquire() {
		return nil, busy("requests")
	}
	c.atEnd(h.limits.requests.release)
	// ServeMux will not do: it takes %2F, the default virtual host, for a slash.
	path := strings.Split(strings.Trim(c.r.URL.EscapedPath(), "/"), "/")
	for i := range path {
		if path[i], err = url.PathUnescape(path[i]); err != nil {
			return nil, err
		}
	}
	method := c.r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	var allowed []string
	for _, e := range endpoints {
		if !e.matches(path) {
			continue
		}
		if e.method == method {
			return e.run(c, path)
		}
		allowed = append(allowed, e.method)
	}
	if allowed == nil {
		return nil, errNotFound
	}
	slices.Sort(allowed)
	c.w.Header().Set("Allow", strings.Join(slices.Compact(allowed), ", "))
	return nil, &problem{http.StatusMethodNotAllowed, "method_not_allowed", method + " is not allowed here"}
}

func hasKnownPrefix(r *http.Request) bool {
	first, _, _ := strings.Cut(strings.TrimLeft(r.URL.Path, "/"), "/")
	return slices.Contains([]string{"", "api", "metrics", "page"}, first)
}
