package conformance

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	firstSeed = flag.Uint64("first-seed", 1, "the first seed of the differential test")
	seeds     = flag.Uint64("seeds", 200, "how many seeds the differential test plays")
	shrink    = flag.Bool("shrink", false, "cut a script that shows a difference down to the steps that matter")
)

// attempts is how often a difference must show, each time with longer waits.
const attempts = 5

func TestRandomScriptsLookTheSameOnBothBrokers(t *testing.T) {
	url := os.Getenv(rabbitMQVariable)
	if url == "" {
		t.Skip(rabbitMQVariable + " is not set")
	}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			c := comparison{t: t, url: url, seed: seed}
			first := c.run(0)
			for attempt := 1; first != nil && attempt < attempts; attempt++ {
				again := c.run(attempt)
				if again == nil {
					t.Logf("agreed at attempt %d, after:\n%s", attempt+1, first.last())
					return
				}
				if again.last() != first.last() && attempt > 1 {
					t.Skipf("RabbitMQ's answers vary:\n%s\n%s", first.last(), again.last())
				}
				first = again
			}
			if first != nil && first.known != "" {
				t.Skipf("a known difference: %s\n%s", first.known, first.last())
			}
			if first != nil {
				t.Error("the brokers differ at the last step:\n" + strings.Join(c.shortest(first).transcript, "\n"))
			}
		})
	}
}

type comparison struct {
	t       *testing.T
	url     string
	seed    uint64
	omitted []int // steps
}

type difference struct {
	played     []int
	transcript []string
	known      string // its name, if it is one of knownDifferences
}

func (d *difference) last() string { return d.transcript[len(d.transcript)-1] }

// run plays the script on both brokers in step, and returns nil if they agree.
//
// Warren has done all that a step causes by the time it answers. RabbitMQ's
// queues work on in the background, so it is asked until it says the same. What
// it says beyond that shows in the next step.
func (c comparison) run(attempt int) *difference {
	prefix := uniqueName()
	_, url := startWarren(c.t)
	ours, theirs := newPlayer(c.t, url, prefix), newPlayer(c.t, c.url, prefix)
	defer theirs.leave()
	pause := time.Duration(attempt*attempt) * time.Millisecond
	var d difference
	for i, s := range script(c.seed, prefix) {
		if slices.Contains(c.omitted, i) {
			continue
		}
		ours.play(s)
		theirs.play(s)
		time.Sleep(pause)
		want, got := ours.look(), theirs.look()
		for wait := time.Millisecond / 4; got != want && wait < 100*(pause+time.Millisecond); wait *= 2 {
			time.Sleep(wait)
			got = theirs.look()
		}
		ours.noteDeliveries(consumersIn(want))
		sent := strings.ReplaceAll(fmt.Sprintf("%3d %s %s", i, s.at, s.method), prefix, "")
		d.played = append(d.played, i)
		if got != want {
			d.transcript = append(d.transcript, fmt.Sprintf("%s\n\tWarren:\t%s\n\tRabbit:\t%s", sent, want, got))
			d.known = evidence{ours.scriptHistory, s, want, got}.knownName()
			return &d
		}
		d.transcript = append(d.transcript, sent+"\n\t\t"+want)
	}
	return nil
}

// shortest leaves out ever smaller runs of steps, as long as the last one differs.
func (c comparison) shortest(d *difference) *difference {
	last := d.played[len(d.played)-1]
	for size := len(d.played) / 2; *shrink && size > 0; size /= 2 {
		for run := range slices.Chunk(d.played[:len(d.played)-1], size) {
			trial := c
			trial.omitted = slices.Concat(c.omitted, run)
			if shorter := trial.run(0); shorter != nil && shorter.known == "" && shorter.played[len(shorter.played)-1] == last {
				c, d = trial, shorter
			}
		}
	}
	return d
}
