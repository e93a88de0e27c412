// Package admin shows the inside of a [warren.Broker] over HTTP: a page for
// people, RabbitMQ's management API for scripts, and metrics for Prometheus.
//
// The handler can go under any prefix of an application's own server:
//
//	mux.Handle("/broker/", http.StripPrefix("/broker", admin.New(b, nil)))
//
// The page is then at /broker/, the API at /broker/api/ and the metrics at
// /broker/metrics. The page's own files are the same for every broker, and open to
// all. By default everything else takes a login of one of the broker's users.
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
	// Bus adds that bus's groups and parked events. Its broker is [bus.Bus.Broker].
	Bus *bus.Bus
	// GuardedByApplication states that the application lets only those reach the
	// handler who may do anything to the broker. No login is then asked for.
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
func New(b *warren.Broker, options *Options) http.Handler {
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
