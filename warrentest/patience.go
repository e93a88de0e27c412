package warrentest

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/warren/warren"
)

const (
	longestPause = 10 * time.Minute
	// A wait in a bubble ends early, though not before shortestWait, if the whole of it
	// would take more than costlyWait of real time even at the best pace that was seen.
	// Each connection is allowed as much again, for its heartbeats.
	shortestWait = 2 * time.Hour
	costlyWait   = 300 * time.Millisecond
)

func (s *Server) timeout() time.Duration {
	if s.bubbled {
		return cmp.Or(s.config.timeout, 48*time.Hour)
	}
	return cmp.Or(s.config.timeout, 10*time.Second)
}

// patience decides when a wait has failed. Virtual time is not free if the application
// has a fast ticker. The best pace, unlike the time spent, hardly depends on the
// machine's load.
type patience struct {
	server       *Server
	began, lap   time.Time
	realLap      time.Duration
	bestRealCost float64 // for each unit of virtual time, or 0
}

func (s *Server) newPatience() *patience {
	now := time.Now()
	return &patience{server: s, began: now, lap: now, realLap: realTime()}
}

// pause returns how long to wait before looking again.
func (p *patience) pause() time.Duration {
	waited := time.Since(p.began)
	return min(max(waited/8, time.Millisecond), longestPause, p.server.timeout()-waited)
}

// exhausted returns how long the wait has lasted, if that is enough, and otherwise "".
func (p *patience) exhausted() string {
	s, waited := p.server, time.Since(p.began)
	switch {
	case waited < s.timeout():
	case s.bubbled:
		return s.timeout().String() + " of virtual time"
	default:
		return s.timeout().String()
	}
	lap := time.Since(p.lap)
	if !s.bubbled || s.config.timeout != 0 || lap < longestPause/2 {
		return ""
	}
	now := realTime()
	cost := float64(max(now-p.realLap, 1)) / float64(lap)
	p.lap, p.realLap, p.bestRealCost = time.Now(), now, min(cost, cmp.Or(p.bestRealCost, cost))
	allowed := costlyWait * (1 + time.Duration(len(s.currentPeers()))*heartbeatSlowdown())
	if waited < shortestWait || p.bestRealCost*float64(s.timeout()) < float64(allowed) || s.holdsTimedMessages() {
		return ""
	}
	return fmt.Sprintf("%v of virtual time (fast timers make it slow here; WithTimeout waits longer)", waited.Round(time.Minute))
}

// realTime reads the wall clock, which a bubble hides from package time.
func realTime() time.Duration {
	var now syscall.Timeval
	_ = syscall.Gettimeofday(&now) // if it fails, no wait ends early
	return time.Duration(now.Nano())
}

// heartbeatSlowdown allows for the race detector.
var heartbeatSlowdown = sync.OnceValue(func() time.Duration {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 5
	}
	return 1
})

// holdsTimedMessages reports whether a delay or a TTL has still to run out.
func (s *Server) holdsTimedMessages() bool {
	for _, v := range s.Broker.VirtualHosts() {
		if slices.ContainsFunc(v.Exchanges(), func(x *warren.Exchange) bool { return x.Info().Delayed > 0 }) ||
			slices.ContainsFunc(v.Queues(), frontExpires) {
			return true
		}
	}
	return false
}

func frontExpires(q *warren.Queue) bool {
	front, _ := q.Peek(1) // a queue that has gone has none
	info := q.Info()
	return len(front) > 0 && (front[0].Message().Expiration != 0 || info.Args["x-message-ttl"] != nil || info.EffectivePolicy["message-ttl"] != nil)
}
