package warrentest

import (
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const (
	modulePath     = "github.com/warren/warren"
	kitFunction    = modulePath + "/warrentest."
	clientFunction = "github.com/rabbitmq/amqp091-go."
)

// goroutine is one entry of a stack dump, which is the only way to learn what a
// bubble's goroutines wait for.
type goroutine struct {
	state string
	stack string
}

type goroutines []goroutine

var goroutineHeader = regexp.MustCompile(`^goroutine [^\[]*\[([^,\]]*).*synctest bubble (\d+)`)

// ownBubble returns the number of the caller's.
func ownBubble() string {
	buffer := make([]byte, 200)
	if header := goroutineHeader.FindSubmatch(buffer[:runtime.Stack(buffer, false)]); header != nil {
		return string(header[2])
	}
	return ""
}

func goroutinesOf(bubble string) (all goroutines) {
	buffer := make([]byte, 64<<10)
	size := runtime.Stack(buffer, true)
	for size == len(buffer) {
		buffer = make([]byte, 4*len(buffer))
		size = runtime.Stack(buffer, true)
	}
	for text := range strings.SplitSeq(string(buffer[:size]), "\n\n") {
		first, stack, _ := strings.Cut(text, "\n")
		if header := goroutineHeader.FindStringSubmatch(first); header != nil && header[2] == bubble {
			all = append(all, goroutine{header[1], stack})
		}
	}
	return all
}

func (g goroutine) waitsForMutex() bool {
	return strings.HasPrefix(g.state, "sync.Mutex") || strings.HasPrefix(g.state, "sync.RWMutex")
}

func (g goroutine) sleeps() bool { return strings.HasPrefix(g.state, "sleep") }

// waitsInBubble allows for Go 1.25, which goes on marking a goroutine as durable after it has woken.
func (g goroutine) waitsInBubble() bool {
	state, durable := strings.CutSuffix(g.state, " (durable)")
	return durable && !slices.Contains([]string{"runnable", "running", "syscall", "preempted", "copystack"}, state)
}

// atRest reports whether each waits for a mutex or for another in the bubble.
func (all goroutines) atRest() bool {
	return !slices.ContainsFunc(all, func(g goroutine) bool { return !g.waitsForMutex() && !g.waitsInBubble() })
}

func (all goroutines) frozenByMutex() bool {
	return all.atRest() && slices.ContainsFunc(all, goroutine.waitsForMutex)
}

// clockWouldStop waits, in real time, until the bubble is at rest, and reports whether
// a goroutine then waits for a mutex.
func clockWouldStop(bubble string) bool {
	const mostLooks = 1000
	isLooking := func(g goroutine) bool { return strings.Contains(g.stack, kitFunction+"clockWouldStop") }
	for look, frozen := 0, 0; look < mostLooks; look++ {
		for range 20 * (look + 1) {
			runtime.Gosched()
		}
		switch others := slices.DeleteFunc(goroutinesOf(bubble), isLooking); {
		case !others.atRest():
			frozen = 0
		case !others.frozenByMutex():
			return false
		case frozen == 2: // its holder is not just passing by, outside the bubble
			return true
		default:
			frozen++
		}
	}
	return false
}

// isHousekeeping reports whether the kit, the broker or the client library runs g for itself.
func (g goroutine) isHousekeeping() bool {
	_, creator, _ := strings.Cut(g.stack, "created by ")
	createdBy := func(prefix string) bool { return strings.HasPrefix(creator, prefix) }
	if createdBy("sync.(*WaitGroup).Go") {
		return strings.Contains(g.stack, kitFunction) && !g.waitsForMutex()
	}
	libraries := []string{kitFunction, modulePath + ".", modulePath + "/amqpserver.", "testing/synctest.Test ", clientFunction}
	return slices.ContainsFunc(libraries, createdBy) && !g.waitsForMutex()
}

// areLeftByRecovery reports whether all are amqp091-go's, for a connection with
// Config.Recovery. They stay if that is closed just as it is lost, and no caller can end them.
func (all goroutines) areLeftByRecovery() bool {
	isWatcher := func(g goroutine) bool {
		return strings.Contains(g.stack, ").watchConnection") || strings.Contains(g.stack, ").watchChannel")
	}
	isOthers := func(g goroutine) bool { return !strings.Contains(g.stack, "created by "+clientFunction) }
	return slices.ContainsFunc(all, isWatcher) && !slices.ContainsFunc(all, isOthers)
}
