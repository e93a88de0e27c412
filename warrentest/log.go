package warrentest

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"slices"
	"strings"
)

// mostComplaints is how many channel errors are kept to be shown: the latest.
const mostComplaints = 20

// testLog sends warnings to the test at once. It keeps channel errors, which are
// often expected, until the test has failed.
type testLog struct {
	server *Server
	prefix []slog.Attr
}

func (testLog) Enabled(context.Context, slog.Level) bool { return true }
func (l testLog) WithGroup(string) slog.Handler          { return l }

func (l testLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	return testLog{l.server, slices.Concat(l.prefix, attrs)}
}

func (l testLog) Handle(_ context.Context, r slog.Record) error {
	s := l.server
	if s.closed.Load() { // what is left in the broker is no news to a test
		return nil
	}
	r = r.Clone()
	r.AddAttrs(l.prefix...)
	line, refusal := r.Message, false
	for a := range r.Attrs {
		line += fmt.Sprintf(" %s=%q", a.Key, a.Value.String())
		refusal = refusal || a.Key == "code"
	}
	if r.Level >= slog.LevelWarn || refusal && s.run != nil {
		s.log(line)
	} else if refusal {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.complaints = append(s.complaints[max(0, len(s.complaints)+1-mostComplaints):], line)
	}
	return nil
}

func (s *Server) log(line string) {
	if s.run != nil {
		s.run.note("broker", line)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.t == nil {
		log.Print("warrentest: ", line)
	} else {
		s.t.Log("warrentest: " + line)
	}
}

func (s *Server) logComplaints() {
	s.mu.Lock()
	complaints := s.complaints
	s.mu.Unlock()
	if len(complaints) > 0 {
		s.log("the broker closed these channels:\n  " + strings.Join(complaints, "\n  "))
	}
}
