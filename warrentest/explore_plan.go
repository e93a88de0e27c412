package warrentest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/frame"
)

// Fault is a kind of fault that [Explore] injects. Its text begins the run's name.
type Fault string

// The faults. Each that lasts ends within one virtual minute.
const (
	// CutBefore cuts the connection, and the method is lost.
	CutBefore Fault = "cut_before"
	// CutAfter cuts the connection when the method has taken effect, and its answer is lost.
	CutAfter Fault = "cut_after"
	// Restart closes the application's connections, and loses its queues that are not
	// durable and its messages that are not persistent.
	Restart Fault = "restart_before"
	// Nack refuses a publish in confirm mode, and drops it. Without confirms, it drops a
	// persistent message for a durable queue, and the publisher is not told.
	Nack Fault = "nack_of"
	// SecondDelivery delivers again all that a consumer holds, as a queue's new leader does.
	SecondDelivery Fault = "second_delivery_at"
	// CancelledConsumer cancels the connection's consumers, as the loss of a queue's node does.
	CancelledConsumer Fault = "cancelled_consumer_at"
	// MemoryAlarm blocks every connection that publishes, for 30 seconds.
	MemoryAlarm Fault = "memory_alarm_at"
	// Outage cuts all the application's connections, and refuses new ones for 20 seconds.
	Outage Fault = "outage_before"
	// Silence loses all that either side of a connection sends. The broker keeps the
	// connection until its heartbeats fail, or for 50 seconds.
	Silence Fault = "silence_before"
	// LateConfirm holds back a confirm, and those behind it, for 30 seconds.
	LateConfirm Fault = "late_confirm_of"
	// LateRequeue lets queue.declare, and other channels' methods, overtake a requeue.
	LateRequeue Fault = "late_requeue_at"
	// LateDeadLetter lets later methods overtake the dead letter of a rejection, or of a full queue.
	LateDeadLetter Fault = "late_dead_letter_at"
)

// allFaults is in the order of exploring, which has the simplest stories first.
var allFaults = []Fault{
	CutBefore, CutAfter, Nack, SecondDelivery, CancelledConsumer, Restart, Outage, Silence, MemoryAlarm, LateConfirm, LateRequeue, LateDeadLetter,
}

const (
	alarmLasts     = 30 * time.Second
	outageLasts    = 20 * time.Second
	longestSilence = 50 * time.Second
	confirmLag     = 30 * time.Second
	settlementLag  = 100 * time.Millisecond
	// recoveryTime is what the application gets after a fault, before the kit takes its rest for the end.
	recoveryTime = time.Minute
)

// The steps that are not methods.
const (
	stepWait        = "wait"                // of the test, through the kit
	stepOverflow    = "overflow"            // of a queue, through the application's publish
	stepAck         = "Ack"                 // by a consumer on the Broker
	stepUnconfirmed = "unconfirmed_publish" // of a message that is meant to last
	stepRefusedDial = "a refused dial"
)

// faultsAt returns what RabbitMQ could do at a method.
func faultsAt(m *method) []Fault {
	switch {
	case m.id == frame.ConnectionOpen:
		return []Fault{CutBefore, CutAfter, Outage, Silence}
	case m.id == frame.ConnectionClose:
		return []Fault{CutBefore}
	case m.channel == 0 || m.id == frame.ChannelCloseOK:
		return nil
	}
	faults := []Fault{CutBefore, CutAfter, Restart, Outage, Silence}
	publishes := m.id == frame.BasicPublish
	if m.consumes && (publishes || m.settles() || m.id == frame.BasicConsume) {
		faults = append(faults, CancelledConsumer)
	}
	switch {
	case publishes && m.confirms:
		return append(faults, MemoryAlarm, Nack, LateConfirm)
	case publishes:
		return append(faults, MemoryAlarm)
	case m.id == frame.BasicAck:
		return append(faults, SecondDelivery)
	case m.requeue:
		return append(faults, LateRequeue)
	case m.settles():
		return append(faults, LateDeadLetter)
	}
	return faults
}

// injection is a fault at the nth step of a kind. Steps are counted over all
// connections, and without their arguments, which may be random.
type injection struct {
	fault Fault
	step  string
	nth   int
}

func (i injection) String() string { return fmt.Sprintf("%s_%s_%s", i.fault, ordinal(i.nth), i.step) }

func ordinal(n int) string {
	if last := n % 10; last >= 1 && last <= 3 && n%100/10 != 1 {
		return fmt.Sprint(n, [...]string{1: "st", 2: "nd", 3: "rd"}[last])
	}
	return fmt.Sprint(n, "th")
}

// plan is the faults of one run. Steps are counted anew after each has fired.
type plan []injection

func (p plan) String() string {
	names := make([]string, len(p))
	for i, fault := range p {
		names[i] = fault.String()
	}
	return strings.Join(names, "_then_")
}

// possibleInjections sorts what the run without a fault found, and drops what is not wanted.
func possibleInjections(found []injection, c exploreConfig) []injection {
	dialled := slices.ContainsFunc(found, func(i injection) bool { return i.step == frame.ConnectionOpen.String() })
	found = slices.DeleteFunc(found, func(i injection) bool {
		return slices.Contains(c.without, i.fault) || i.step == stepAck && dialled && !c.brokerConsumers
	})
	slices.SortStableFunc(found, func(a, b injection) int { return slices.Index(allFaults, a.fault) - slices.Index(allFaults, b.fault) })
	return found
}

// spread keeps at most that many. Each pairing of a fault and a kind of step gets an
// equal share, so a flood of publishes does not crowd out the set-up.
func spread(all []injection, most int) []injection {
	if len(all) <= most {
		return all
	}
	random := rand.New(rand.NewPCG(0, 0))
	turn, seen := map[injection]int{}, map[injection]int{}
	shuffled := slices.Clone(all)
	random.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	for _, i := range shuffled {
		group := injection{fault: i.fault, step: i.step}
		turn[i] = seen[group]
		seen[group]++
	}
	slices.SortStableFunc(shuffled, func(a, b injection) int { return turn[a] - turn[b] })
	kept := map[injection]bool{}
	for _, i := range shuffled[:most] {
		kept[i] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(i injection) bool { return !kept[i] })
}

// pairs draws at most count different ones.
func pairs(all []injection, count int, seed uint64) (plans []plan) {
	const latestSecond = 3 // a later one would mostly find the application recovered, or the test over
	seconds := slices.DeleteFunc(slices.Clone(all), func(i injection) bool { return i.nth > latestSecond })
	random, drawn := rand.New(rand.NewPCG(seed, 0)), map[[2]injection]bool{}
	for len(plans) < min(count, len(all)*len(seconds)) {
		pair := [2]injection{all[random.IntN(len(all))], seconds[random.IntN(len(seconds))]}
		if !drawn[pair] {
			drawn[pair] = true
			plans = append(plans, pair[:])
		}
	}
	return plans
}
