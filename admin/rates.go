package admin

import (
	"math"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

const (
	ratesMode      = "basic"
	sampleInterval = 5 * time.Second // as in RabbitMQ
)

// sample is the broker's figures at one moment.
type sample struct {
	at     time.Time
	total  figures
	queues map[*warren.Queue]figures
}

// sampler keeps the two latest samples, so that a rate can be taken over the last
// 5 to 10 seconds. Its timer runs only while messages move. When a whole interval
// has passed with no change it stops, and the broker's next event starts it again.
type sampler struct {
	broker *warren.Broker

	mu           sync.Mutex
	older, newer sample
	observer     *warren.Observer // nil while the timer runs
}

func newSampler(b *warren.Broker) *sampler {
	s := &sampler{broker: b}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.restLocked()
	return s
}

func (s *sampler) take() sample {
	taken := sample{time.Now(), totalFigures(s.broker.Totals()), map[*warren.Queue]figures{}}
	for _, v := range s.broker.VirtualHosts() {
		for _, q := range v.Queues() {
			if f := figuresOf(q.Stats()); f != (figures{}) {
				taken.queues[q] = f
			}
		}
	}
	return taken
}

// restLocked observes before it samples, so that no change falls between the two.
func (s *sampler) restLocked() {
	// It fails only on a closed broker, where nothing more will happen.
	s.observer, _ = frontend.Management.OnNextMessage(s.broker, s.wake)
	s.newer = s.take()
	s.older = s.newer
}

func (s *sampler) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.observer.Close()
	s.observer = nil
	s.older.at, s.newer.at = time.Now(), time.Now() // the figures have held until now
	time.AfterFunc(sampleInterval, s.tick)
}

func (s *sampler) tick() {
	latest := s.take()
	s.mu.Lock()
	defer s.mu.Unlock()
	if latest.total == s.newer.total {
		s.restLocked()
		return
	}
	s.older, s.newer = s.newer, latest
	time.AfterFunc(sampleInterval, s.tick)
}

// baseline is the sample that the rates of an answer are measured from.
type baseline struct {
	sample
	now     time.Time
	seconds float64
	// These say whether the depths and the counts are wanted with their samples.
	depthSamples, countSamples bool
}

func (s *sampler) baseline() baseline {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	// Over a shorter time, the first few messages would look like a flood.
	return baseline{sample: s.older, now: now, seconds: max(now.Sub(s.older.at), sampleInterval).Seconds()}
}

func (c *call) baseline() baseline {
	b, query := c.sampler.baseline(), c.r.URL.Query()
	b.depthSamples, b.countSamples = query.Has("lengths_age"), query.Has("msg_rates_age")
	return b
}

// details is where RabbitMQ puts the rate of a figure, in a second.
type details struct {
	Rate    float64   `json:"rate"`
	Samples []reading `json:"samples,omitempty"` // the newest first
}

type reading struct {
	Value int64 `json:"sample"`
	Time  int64 `json:"timestamp"`
}

func (b baseline) details(now, then int64, withSamples bool) details {
	d := details{Rate: math.Round(float64(now-then)/b.seconds*1000) / 1000}
	if withSamples {
		d.Samples = []reading{{now, b.now.UnixMilli()}, {then, b.at.UnixMilli()}}
	}
	return d
}

func (b baseline) depth(now, then int64) details { return b.details(now, then, b.depthSamples) }

// count allows for a queue that has just been deleted, whose counts are zero.
func (b baseline) count(now, then int64) details {
	return b.details(now, min(now, then), b.countSamples)
}
