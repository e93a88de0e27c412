package warrentest

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	defaultMaxRuns = 1000
	// mostFailures ends an exploration. Further ones would mostly have the same causes.
	mostFailures = 3

	unroutableReason = "a message that reaches no queue is always confirmed at once (bind a queue to explore its nack and late confirm)"
)

type exploreConfig struct {
	given           bool
	maxRuns         int
	pairs           int
	seed            uint64
	without         []Fault
	brokerConsumers bool
}

func exploreOption(apply func(*exploreConfig)) Option {
	return func(c *config) {
		c.explore.given = true
		apply(&c.explore)
	}
}

// WithMaxRuns bounds the runs that [Explore] makes with one fault. The default is 1,000.
// If more are possible, Explore takes some of every kind, spread over the whole test.
func WithMaxRuns(n int) Option { return exploreOption(func(c *exploreConfig) { c.maxRuns = n }) }

// WithPairs adds up to that many runs with two faults to [Explore]. The seed chooses
// them. The second fault often comes while the application recovers from the first.
func WithPairs(runs int, seed uint64) Option {
	return exploreOption(func(c *exploreConfig) { c.pairs, c.seed = runs, seed })
}

// WithoutFaults keeps [Explore] from injecting those kinds of fault.
func WithoutFaults(faults ...Fault) Option {
	return exploreOption(func(c *exploreConfig) { c.without = append(c.without, faults...) })
}

// WithBrokerConsumers tells [Explore] that consumers on the Broker, such as those of
// bus.Embedded, belong to the application, so that they get second deliveries. That is
// assumed anyway if nothing uses Dial.
func WithBrokerConsumers() Option {
	return exploreOption(func(c *exploreConfig) { c.brokerConsumers = true })
}

// Explore runs test once without a fault, and notes each AMQP method that the application
// sends. Then it runs test again for each of those methods and each [Fault] that RabbitMQ
// could cause there. The application must connect through [Server.Dial] or consume on the
// Broker, and must stop when t.Context() ends.
//
// Every run has a new server, and virtual time in a [testing/synctest] bubble of its own.
// So test must create all of its state, and Explore cannot be called in a bubble. Virtual
// time cannot pass while a goroutine waits for a mutex, so a run fails if the application
// sleeps while it holds one that is contended. A channel used as a lock has no such limit.
//
// The test should assert only what must hold whatever happens: for example that nothing
// is lost, and not that nothing comes twice. What the test itself does through the
// server's methods, through [Server.Connect] or on the Broker is never faulted, and the
// queues that it declares there outlive a restart.
//
// Each run is a subtest, such as "cut_before_2nd_basic.ack". If a run fails, hangs or
// leaks a goroutine, Explore prints what happened and where each message ended. A run
// whose fault did not fire is skipped. After a failure, the other runs with that kind of
// fault are left out, and exploring stops at the third failure.
func Explore(t *testing.T, test func(t *testing.T, s *Server), options ...Option) {
	t.Helper()
	e := &exploration{test: test, config: configure(options)}
	if err := e.check(); err != nil {
		t.Fatal("warrentest: " + err.Error())
	}
	first := e.newRun(nil)
	result := first.execute(t)
	switch {
	case result.skipped:
		t.Skip("warrentest: the run without a fault was skipped")
	case result.failed || result.problem != "":
		t.Fatal("warrentest: the run without a fault failed, so nothing was explored. " + result.problem + first.story())
	}
	e.usualTimes = first.stepTimes
	c := e.config.explore
	all := possibleInjections(first.places, c)
	if len(all) == 0 {
		t.Fatal("warrentest: there is nothing to explore. Start the application with s.Dial, or consume from s.Broker; s.Connect() is never faulted")
	}
	chosen := spread(all, cmp.Or(c.maxRuns, defaultMaxRuns))
	e.overLimit = len(all) - len(chosen)
	for _, i := range chosen {
		e.try(t, plan{i})
	}
	for _, p := range pairs(all, c.pairs, c.seed) {
		e.try(t, p)
	}
	if e.explored == 0 && !e.filtered {
		t.Fatal("warrentest: no run was explored, as when the function keeps state from one run to the next: " + e.summary())
	}
	t.Log("warrentest: " + e.summary())
}

// exploration is one call of Explore.
type exploration struct {
	test   func(*testing.T, *Server)
	config config
	// usualTimes are when the run without a fault took its steps, in order.
	usualTimes []time.Duration

	explored, unfired       int
	unroutable              int
	overLimit, afterFailure int
	failed                  []Fault // the first fault of each run that failed
	filtered                bool    // go test has left a run out
}

func (e *exploration) check() error {
	c := e.config.explore
	for _, f := range c.without {
		if !slices.Contains(allFaults, f) {
			return fmt.Errorf("%q is not a fault; they are %q", f, allFaults)
		}
	}
	switch {
	case inBubble():
		return fmt.Errorf("each run of Explore has a synctest bubble of its own, so call it outside one")
	case c.maxRuns < 0 || c.pairs < 0:
		return fmt.Errorf("the number of runs cannot be negative")
	case e.config.broker.Store != nil:
		return fmt.Errorf("each run of Explore needs a new broker, so they cannot share a Store")
	}
	return nil
}

func (e *exploration) try(t *testing.T, p plan) {
	t.Helper()
	repeats := slices.ContainsFunc(p, func(i injection) bool { return slices.Contains(e.failed, i.fault) })
	if repeats || len(e.failed) >= mostFailures {
		e.afterFailure++
		return
	}
	ran := false
	defer func() { e.filtered = e.filtered || !ran }()
	t.Run(p.String(), func(t *testing.T) {
		t.Helper()
		ran = true
		r := e.newRun(p)
		result := r.execute(t)
		if result.frozenInFault && !t.Failed() {
			t.Log("warrentest: a wait for a mutex stopped the clock during the fault, so the run is made again. The first attempt's goroutines stay behind")
			r = e.newRun(p)
			r.watchful = true
			result = r.execute(t)
		}
		switch {
		case result.problem != "" || t.Failed():
			e.explored++
			e.report(t, r, result.problem)
		case r.unroutable.Load() && r.firedCount() < len(p):
			e.unroutable++
			t.Skip("warrentest: not explored, because " + unroutableReason)
		case result.skipped || r.firedCount() < len(p):
			e.unfired++
			t.Skip("warrentest: not explored, because the fault did not fire or the test skipped itself")
		default:
			e.explored++
		}
	})
}

func (e *exploration) report(t *testing.T, r *run, problem string) {
	t.Helper()
	e.failed = append(e.failed, r.plan[0].fault)
	names := strings.Split(t.Name(), "/")
	for i, name := range names {
		names[i] = "^" + regexp.QuoteMeta(name) + "$"
	}
	repeat := fmt.Sprintf("go test -run '%s'", strings.ReplaceAll(strings.Join(names, "/"), "'", `'\''`))
	if len(e.failed) > 1 {
		headline, _, _ := strings.Cut(problem, "\n")
		t.Errorf("warrentest: this run failed too. %s\nFor its story: %s", headline, repeat)
		return
	}
	t.Errorf("warrentest: this run failed. %s%s\n\nTo repeat it: %s", problem, r.story(), repeat)
}

func (e *exploration) summary() string {
	text := fmt.Sprintf("explored %d runs, of which %d failed", e.explored, len(e.failed))
	for _, left := range []struct {
		count int
		why   string
	}{
		{e.unfired, "their fault did not fire"},
		{e.unroutable, unroutableReason},
		{e.afterFailure, "others had failed"},
		{e.overLimit, "of the limit, which WithMaxRuns raises"},
	} {
		if left.count > 0 {
			text += fmt.Sprintf("; %d left out because %s", left.count, left.why)
		}
	}
	return text
}
