package warrentest

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

// mostStepsAtOnce is how many steps at one instant make a loop that will never end.
const mostStepsAtOnce = 50_000

// faultState is where a run stands in its plan. The run's mutex guards it.
type faultState struct {
	places    []injection     // all that are possible, if the plan is empty
	stepTimes []time.Duration // since the run began, likewise
	counts    map[string]int  // of steps since the last fault
	fired     int
	over      chan struct{} // closed when the test's function has returned

	instant     time.Time
	stepsAtOnce int
	busy        bool // the application has taken a step since the test's last wait

	due          map[*peer]Fault // for the method that the peer is carrying out
	lostAcks     map[consumerKey]int
	requeuing    map[*peer]*channelKey // whose method in hand is to have its requeues put off
	lateRequeues map[channelKey][]func()
	alarm        chan struct{}          // closed when it ends; or nil
	outage       chan struct{}          // likewise
	declared     map[*warren.Queue]bool // by the application

	recoveryState
}

type consumerKey struct {
	peer       *peer
	queue, tag string
}

type channelKey struct {
	peer   *peer
	number uint16
}

func (r *run) begin() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.began = time.Now()
	r.faultState = faultState{
		counts: map[string]int{}, over: make(chan struct{}), due: map[*peer]Fault{}, lostAcks: map[consumerKey]int{},
		requeuing: map[*peer]*channelKey{}, lateRequeues: map[channelKey][]func(){}, declared: map[*warren.Queue]bool{},
		recoveryState: recoveryState{consumed: map[string]int{}, lookAgain: make(chan struct{}, 1)},
	}
}

// end lifts the faults, so that the test's clean-up meets none.
func (r *run) end() {
	r.recordEnd()
	close(r.over)
	r.server.awaitRest()
}

// step counts one, and returns the fault that is planned for it, or "".
func (r *run) step(name string, possible ...Fault) Fault {
	r.progress.Add(1)
	r.mu.Lock()
	if now := time.Now(); !now.Equal(r.instant) {
		r.instant, r.stepsAtOnce = now, 0
		if len(r.plan) == 0 {
			r.stepTimes = append(r.stepTimes, now.Sub(r.began))
		}
	}
	r.stepsAtOnce++
	if r.stepsAtOnce == mostStepsAtOnce {
		go r.giveUp(fmt.Sprintf("The application spins: it has taken %d steps with no time passing, the last being %s.", mostStepsAtOnce, name))
	}
	if r.stepsAtOnce >= mostStepsAtOnce && name != stepAck { // which holds a queue's lock
		r.mu.Unlock()
		select {}
	}
	defer r.mu.Unlock()
	if isClosed(r.over) {
		return ""
	}
	r.counts[name]++
	for _, fault := range possible {
		here := injection{fault, name, r.counts[name]}
		if len(r.plan) == 0 {
			r.places = append(r.places, here)
		} else if r.fired < len(r.plan) && r.plan[r.fired] == here {
			return fault
		}
	}
	return ""
}

// fire notes that the planned fault has happened.
func (r *run) fire(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fired == len(r.plan) {
		return
	}
	if slices.Contains([]Fault{CutBefore, CutAfter, Restart, Outage, Silence, CancelledConsumer}, r.plan[r.fired].fault) {
		r.disruptions++
	}
	r.fired++
	clear(r.counts)
	r.lastFault = time.Now()
	r.noteFaultLocked(fmt.Sprintf(format, args...))
}

func (r *run) firedCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fired
}

func (r *run) hasFired() bool { return r != nil && r.firedCount() > 0 }

// before runs on the goroutine that is about to carry out an application's method.
func (r *run) before(p *peer, m *method) (after func() error, err error) {
	possible := faultsAt(m)
	if possible == nil {
		return nil, nil
	}
	if m.id != frame.QueueDeclare { // RabbitMQ keeps a channel's other methods behind its requeues
		r.finishRequeues(channelKey{p, m.channel})
	}
	who := p.RemoteAddr().String()
	r.note(who, m.String())
	r.followConsumers(m)
	after = r.followDeclare(p, m)
	switch fault := r.step(m.id.String(), possible...); fault {
	case "":
	case CutBefore:
		r.fire("the connection of %s is cut, and that method is lost", who)
		return nil, cut(p)
	case CutAfter:
		p.muted.Store(true)
		r.fire("that method takes effect, but the connection of %s is cut before any answer", who)
		after = inTurn(after, func() error { return cut(p) })
	case Restart:
		r.restart()
	case Outage:
		r.beginOutage()
		return nil, io.EOF
	case Silence:
		return nil, r.silence(p)
	case MemoryAlarm:
		r.fire("a memory alarm blocks publishers for %v", alarmLasts)
		r.lastAs(&r.alarm, alarmLasts, "the alarm ends")
	case CancelledConsumer:
		if m.id == frame.BasicConsume {
			after = func() error { return r.cancelConsumers(p) }
		} else {
			err = r.cancelConsumers(p)
		}
	case LateRequeue:
		key := channelKey{p, m.channel}
		r.setRequeuing(p, &key)
		after = func() error {
			r.setRequeuing(p, nil)
			r.last(settlementLag, "", func() { r.finishRequeues(key) })
			return nil
		}
	default: // the broker asks for these as it carries out the method
		r.setDue(p, fault)
		after = func() error {
			r.setDue(p, "")
			return nil
		}
	}
	if m.id == frame.BasicPublish {
		r.awaitAlarm(p)
	}
	return after, err
}

func inTurn(first, second func() error) func() error {
	if first == nil {
		return second
	}
	return func() error {
		if err := first(); err != nil {
			return err
		}
		return second()
	}
}

func cut(p *peer) error {
	p.Close()
	return io.EOF
}

// followDeclare returns what notes the queue that a method creates, if it may create one.
func (r *run) followDeclare(p *peer, m *method) func() error {
	if m.id != frame.QueueDeclare {
		return nil
	}
	v, err := r.server.Broker.VirtualHost(p.info().VirtualHost)
	if err != nil {
		return nil
	}
	existing, name := v.Queues(), m.queues[0]
	return func() error {
		for _, q := range v.Queues() {
			if (q.Name() == name || name == "" && strings.HasPrefix(q.Name(), "amq.gen-")) && !slices.Contains(existing, q) {
				r.mu.Lock()
				r.declared[q] = true
				r.mu.Unlock()
			}
		}
		return nil
	}
}

func (r *run) restart() {
	r.fire("the broker restarts")
	hooks.Restart(r.server.Broker, sessions(r.server.applicationPeers()), func(q *warren.Queue) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.declared[q]
	})
}

func (r *run) beginOutage() {
	r.fire("all connections are cut, that method is lost, and the broker is unreachable for %v", outageLasts)
	r.lastAs(&r.outage, outageLasts, "the broker is reachable again")
	peers := r.server.applicationPeers()
	for _, p := range peers {
		p.muted.Store(true) // or one could get the messages that another leaves
	}
	for _, p := range peers {
		p.Close()
	}
}

func (r *run) refusesDial() bool {
	if r == nil || r.inForce(&r.outage) == nil {
		return false
	}
	r.note("a client", "dials, and is refused")
	r.step(stepRefusedDial) // to notice a loop that dials without a pause
	return true
}

// silence returns when the broker gives the connection up.
func (r *run) silence(p *peer) error {
	p.muted.Store(true)
	r.fire("the network of %v goes silent, and that method is lost", p.RemoteAddr())
	d := longestSilence
	if deadline := p.deadline.Load(); deadline != nil && !deadline.IsZero() {
		d = min(d, time.Until(*deadline))
	}
	select {
	case <-r.last(d, fmt.Sprintf("the broker gives up the connection of %v", p.RemoteAddr()), nil):
	case <-p.closed:
	}
	return cut(p)
}

// awaitAlarm stops reading from a publisher, as RabbitMQ does, and tells it so.
func (r *run) awaitAlarm(p *peer) {
	ended := r.inForce(&r.alarm)
	if ended == nil {
		return
	}
	p.onBlocked("low on memory")
	select {
	case <-ended:
	case <-p.closed:
	}
	p.onBlocked("")
}

func (r *run) cancelConsumers(p *peer) error {
	if hooks.CancelConsumers(p.session.Load()) > 0 {
		r.fire("the broker cancels the consumers of %v", p.RemoteAddr())
	}
	return nil
}
