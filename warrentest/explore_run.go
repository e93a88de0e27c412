package warrentest

import (
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/internal/clock"
)

const (
	watchdogPeriod = 50 * time.Millisecond
	// A run is given up after so many periods with no progress: a few if nothing runs
	// and something waits for a mutex, and otherwise many.
	periodsFrozen = 4
	periodsStuck  = 200
)

// run is one execution of an explored test. Its methods that the server calls do
// nothing if it is nil.
type run struct {
	*exploration
	plan   plan
	server *Server
	// watchful makes a lasting fault look for a wait for a mutex all along: see [run.last].
	watchful bool

	bubble   atomic.Pointer[string] // its number in stack traces
	progress atomic.Uint64          // steps, and turns of the hang guard
	waits    atomic.Uint64          // odd while the test is in one of the kit's waits
	givenUp  chan string            // is from outside the bubble, and takes the reason
	// unroutable says that the fault was planned for a publish that reached no queue.
	unroutable atomic.Bool

	mu sync.Mutex // never held during a call to the broker
	faultState
	record
}

// result is how a run ended.
type result struct {
	failed, skipped bool
	problem         string // a hang, a leak or a panic
	frozenInFault   bool   // a mutex stopped the clock, and its holder may be waiting for a fault to end
}

func (e *exploration) newRun(p plan) *run {
	return &run{exploration: e, plan: p, givenUp: make(chan string)}
}

// execute watches the bubble from outside. A bubble that cannot end is left behind,
// with its clock stopped.
func (r *run) execute(t *testing.T) result {
	done := make(chan result, 1)
	go r.enterBubble(t, done)
	watchdog := time.NewTicker(watchdogPeriod)
	defer watchdog.Stop()
	var progress uint64
	for idle, frozen := 0, 0; ; idle++ {
		select {
		case ended := <-done:
			return ended
		case reason := <-r.givenUp:
			return result{problem: reason}
		case <-watchdog.C:
		}
		if now := r.progress.Load(); now != progress || r.bubble.Load() == nil {
			progress, idle, frozen = now, 0, 0
			continue
		}
		all := r.goroutines()
		frozen++
		if !all.frozenByMutex() {
			frozen = 0
		}
		switch {
		case frozen >= periodsFrozen:
			return result{frozenInFault: r.faultInForce(), problem: all.explainMutex() + all.describe()}
		case idle >= periodsStuck:
			return result{problem: "The virtual clock has stopped: a goroutine is busy, or waits for something outside the bubble." + all.describe()}
		}
	}
}

func (r *run) enterBubble(t *testing.T, done chan<- result) {
	var ended result
	defer func() { // synctest.Test leaves by Goexit if the test fails
		if value := recover(); value != nil {
			if left := r.goroutines(); !left.areLeftByRecovery() {
				ended.problem += fmt.Sprintf("Goroutines were left a virtual minute after the test ended (%v). Stop them with t.Context().", value) + left.describe()
			}
		}
		done <- ended
	}()
	synctest.Test(t, func(t *testing.T) {
		bubble := ownBubble()
		r.bubble.Store(&bubble)
		r.begin()
		finished := make(chan struct{})
		t.Cleanup(func() {
			ended.failed, ended.skipped = t.Failed(), t.Skipped()
			close(finished)
		})
		s := startFor(t, r.config, r)
		hooks.Inject(s.Broker, injector{s})
		s.watching.Store(true)
		go r.guardAgainstHang(finished)
		defer func() {
			if value := recover(); value != nil {
				ended.problem = fmt.Sprintf("The test panicked: %v\n\n%s\n", value, strings.TrimSpace(string(debug.Stack())))
			}
			s.awaitRest()
			r.end()
		}()
		r.test(t, s)
	})
}

// guardAgainstHang is needed because heartbeats keep a bubble's clock going for ever.
func (r *run) guardAgainstHang(finished <-chan struct{}) {
	patience, waits := r.server.newPatience(), r.waits.Load()
	for {
		clock.Sleep(longestPause, finished)
		if isClosed(finished) {
			return
		}
		r.progress.Add(1)
		if now := r.waits.Load(); now != waits || now%2 == 1 {
			patience, waits = r.server.newPatience(), now
		} else if waited := patience.exhausted(); waited != "" {
			r.giveUp(fmt.Sprintf("The test hangs: it has not ended after %s.", waited) + r.goroutines().describe())
		}
	}
}

// giveUp never returns. To wait on a channel from outside the bubble stops the clock.
func (r *run) giveUp(reason string) {
	r.recordEnd()
	r.givenUp <- reason
	for {
		r.givenUp <- "" // which nobody receives
	}
}

func (r *run) goroutines() goroutines { return goroutinesOf(*r.bubble.Load()) }
