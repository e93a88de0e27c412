package warrentest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// call is one frame of a stack.
type call struct{ function, place string }

// A frame is a line with the function and its arguments, and one with the place.
var stackFrame = regexp.MustCompile(`(?m)^(\S.*?)(?:\([^()]*\)| in goroutine \d+)?\n\t(.*:\d+)`)

// calls returns g's frames, innermost first. It leaves out those of the runtime and
// of this package, unless there are no others.
func (g goroutine) calls() (all []call) {
	for _, frame := range stackFrame.FindAllStringSubmatch(g.stack, -1) {
		all = append(all, call{frame[1], frame[2]})
	}
	if own := slices.DeleteFunc(slices.Clone(all), call.isPlumbing); len(own) > 0 {
		return own
	}
	return all
}

func (c call) isPlumbing() bool {
	function := strings.TrimPrefix(c.function, "created by ")
	packages := []string{"runtime.", "internal/", "sync.", "time.", "testing.", "testing/", kitFunction}
	return slices.ContainsFunc(packages, func(prefix string) bool { return strings.HasPrefix(function, prefix) })
}

// places lists where the application's goroutines of one kind stand.
func (all goroutines) places(kind func(goroutine) bool) string {
	var places []string
	for _, g := range all {
		if calls := g.calls(); kind(g) && !g.isHousekeeping() && len(calls) > 0 {
			places = append(places, calls[0].place)
		}
	}
	slices.Sort(places)
	return strings.Join(slices.Compact(places), " and ")
}

// explainMutex is for a bubble that a mutex has frozen. Go does not tell who holds a
// mutex, so a holder that sleeps cannot be told for certain from a deadlock.
func (all goroutines) explainMutex() string {
	text := "Virtual time has stopped, because a goroutine waits for a mutex at " + all.places(goroutine.waitsForMutex) + ".\n"
	if sleepers := all.places(goroutine.sleeps); sleepers != "" {
		text += "Another sleeps at " + sleepers + ".\n"
	}
	return text + "If the mutex's holder is sleeping or waiting for a timer, the application may well be right. This is then a limit of\n" +
		"testing/synctest, whose clock cannot move while a goroutine waits for a mutex. To explore such code, unlock before\n" +
		"the wait, or use a channel of capacity 1 as the lock. If the holder is not waiting for time, this is a deadlock."
}

// describe lists the goroutines, without the housekeeping unless there are no others.
func (all goroutines) describe() string {
	shown := slices.DeleteFunc(slices.Clone(all), goroutine.isHousekeeping)
	if len(shown) == 0 {
		shown = all
	}
	var forMutex, others []string // the list may be cut short
	for _, g := range shown {
		if g.waitsForMutex() {
			forMutex = append(forMutex, g.describe())
		} else {
			others = append(others, g.describe())
		}
	}
	return "\n\ngoroutines:" + indent + list(slices.Compact(append(forMutex, others...)), 10, indent)
}

func (g goroutine) describe() string {
	var lines []string
	for _, c := range g.calls() {
		lines = append(lines, c.function+"\n      "+c.place)
	}
	return fmt.Sprintf("[%s]\n    %s", g.state, list(lines, 8, "\n    "))
}
