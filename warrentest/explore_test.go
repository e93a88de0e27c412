package warrentest_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

var everyFault = []warrentest.Fault{
	warrentest.CutBefore, warrentest.CutAfter, warrentest.Restart, warrentest.Nack, warrentest.SecondDelivery,
	warrentest.CancelledConsumer, warrentest.MemoryAlarm, warrentest.Outage, warrentest.Silence,
	warrentest.LateConfirm, warrentest.LateRequeue, warrentest.LateDeadLetter,
}

func only(faults ...warrentest.Fault) warrentest.Option {
	return warrentest.WithoutFaults(slices.DeleteFunc(slices.Clone(everyFault), func(f warrentest.Fault) bool { return slices.Contains(faults, f) })...)
}

const childVariable = "WARRENTEST_CHILD"

// inChild runs a test that is meant to fail in a process of its own, and returns what
// that prints. The pattern selects its subtests.
func inChild(t *testing.T, pattern string, test func(*testing.T)) string {
	if os.Getenv(childVariable) != "" {
		test(t)
		t.SkipNow()
	}
	t.Parallel()
	child := exec.Command(os.Args[0], "-test.v", "-test.timeout=1m", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$"+pattern)
	child.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
	output, _ := child.CombinedOutput() // the callers look at what failed
	require.NotRegexp(t, `(?m)^(panic:|fatal error:|WARNING: DATA RACE)`, string(output))
	return string(output)
}

func explored(t *testing.T, test func(*testing.T, *warrentest.Server), options ...warrentest.Option) string {
	return inChild(t, "", func(t *testing.T) { warrentest.Explore(t, test, options...) })
}

// runs returns the names of those that ended so: PASS, FAIL or SKIP.
func runs(t *testing.T, output, verdict string) (names []string) {
	for _, found := range regexp.MustCompile(`--- `+verdict+`: `+regexp.QuoteMeta(t.Name())+`/(\S+)`).FindAllStringSubmatch(output, -1) {
		names = append(names, found[1])
	}
	return names
}

func TestARightServiceSurvivesEveryFaultAndPairsOfThem(t *testing.T) {
	warrentest.Explore(t, threeOrders(none), warrentest.WithPairs(60, 1))
}

func TestEveryFlawPassesAPlainTestAndIsFoundByExploring(t *testing.T) {
	for f, firstFinder := range map[flaw]warrentest.Fault{
		autoAck: warrentest.CutBefore, acksFirst: warrentest.CutBefore, noConfirms: warrentest.Nack, ignoresNacks: warrentest.Nack,
		transientMessages: warrentest.Restart, transientQueue: warrentest.Restart, neverReconnects: warrentest.CutBefore,
		stopsDialling: warrentest.Outage, ignoresCancel: warrentest.CancelledConsumer, chargesTwice: warrentest.CutBefore,
		skipsRedelivered: warrentest.CutBefore, dropsOnTimeout: warrentest.MemoryAlarm, exitsIfLocked: warrentest.Silence,
		leaksOnReconnect: warrentest.CutBefore, acksOnAnotherTag: warrentest.CutBefore, forgetsToRedeclare: warrentest.CutBefore,
		noConfirmMode: warrentest.Nack,
	} {
		t.Run(string(f), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { threeOrders(f)(t, warrentest.New(t)) })
			output := explored(t, threeOrders(f), warrentest.WithTimeout(10*time.Minute))
			failed := runs(t, output, "FAIL")
			require.NotEmpty(t, failed, output)
			assert.True(t, strings.HasPrefix(failed[0], string(firstFinder)), output)
		})
	}
}

func TestFaultsThatOthersUsuallyPrecedeFindFlawsAlone(t *testing.T) {
	for fault, f := range map[warrentest.Fault]flaw{
		warrentest.CutAfter: chargesTwice, warrentest.SecondDelivery: chargesTwice,
		warrentest.MemoryAlarm: dropsOnTimeout, warrentest.LateConfirm: dropsOnTimeout,
	} {
		t.Run(string(fault), func(t *testing.T) {
			assert.Len(t, runs(t, explored(t, threeOrders(f), only(fault)), "FAIL"), 1)
		})
	}
}

func TestAFailureTellsItsStoryOnceAndSaysWhatWasLeftOut(t *testing.T) {
	output := explored(t, threeOrders(acksFirst))
	assert.Regexp(t, `(?s)client-1 +basic.ack of delivery 1\n.*basic.publish exchange "", key "paid"\n.*FAULT +the connection of client-1 is cut.*`+
		`1s +client-2 +connection.open.*"order 1"\n +queue "orders": arrived, delivered, acked\n +"order 2"`, output)
	assert.Equal(t, 1, strings.Count(output, "what happened:"))
	assert.Len(t, runs(t, output, "FAIL"), 3)
	assert.Contains(t, output, `go test -run '^`+t.Name()+`$/^cut_before_1st_basic\.publish$'`)
	assert.Regexp(t, `of which 3 failed; \d+ left out because others had failed`, output)
}

func TestOneRunCanBeRepeatedAlone(t *testing.T) {
	output := inChild(t, `/^nack_of_2nd_basic\.publish$`, func(t *testing.T) { warrentest.Explore(t, threeOrders(ignoresNacks)) })
	assert.Equal(t, []string{"nack_of_2nd_basic.publish"}, runs(t, output, "FAIL"))
	assert.Regexp(t, `"order 2"\n.*\n +exchange "", key "paid": nacked\n`, output)
	assert.Contains(t, output, "explored 1 runs")
}

func TestTheNumberOfRunsIsBoundedAndEveryKindGetsSome(t *testing.T) {
	output := explored(t, threeOrders(none), warrentest.WithMaxRuns(60))
	passed := runs(t, output, "PASS")
	assert.Len(t, passed, 60)
	assert.Regexp(t, `\d+ left out because of the limit`, output)
	for _, fault := range everyFault[:10] {
		assert.Contains(t, strings.Join(passed, " "), fault)
	}
}

func TestPairsFindAFlawThatNeedsTwoFaults(t *testing.T) {
	triesTwice := func(t *testing.T, s *warrentest.Server) {
		_, err := dial(s, "amqp://rabbitmq")
		if err != nil {
			_, err = dial(s, "amqp://rabbitmq")
		}
		assert.NoError(t, err)
	}
	output := explored(t, triesTwice, only(warrentest.CutBefore), warrentest.WithPairs(10, 1))
	assert.Equal(t, []string{"cut_before_1st_connection.open"}, runs(t, output, "PASS"))
	assert.Equal(t, []string{"cut_before_1st_connection.open_then_cut_before_1st_connection.open"}, runs(t, output, "FAIL"))
}

func TestARunWhoseFaultDoesNotFireIsNotCounted(t *testing.T) {
	output := explored(t, func(t *testing.T, s *warrentest.Server) {
		a := inMemory(t, s)
		require.NoError(t, a.Confirm(false))
		require.NoError(t, a.Publish("amq.topic", "nowhere", false, false, amqp.Publishing{})) // which RabbitMQ never nacks
		a.send("1").Wait()
	}, only(warrentest.Nack))
	assert.Equal(t, []string{"nack_of_1st_basic.publish"}, runs(t, output, "SKIP"))
	assert.Contains(t, output, "explored 1 runs, of which 0 failed; 1 left out because a message that reaches no queue")
}

func TestWithoutConfirmsOnlyAMessageThatIsMeantToLastIsDropped(t *testing.T) {
	var arrivals [][]string
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		a := inMemory(t, s)
		must(a.QueueDeclare("kept", true, false, false, false, nil))
		must(a.QueueDeclare("replies", false, false, true, false, nil))
		for _, queue := range []string{"kept", "replies"} {
			for _, mode := range []uint8{amqp.Transient, amqp.Persistent} {
				require.NoError(t, a.Publish("", queue, false, false, amqp.Publishing{DeliveryMode: mode, Body: fmt.Append(nil, queue, mode)}))
			}
		}
		arrivals = append(arrivals, bodies(s.Published("")))
	}, only(warrentest.Nack))
	assert.Equal(t, [][]string{{"kept1", "kept2", "replies1", "replies2"}, {"kept1", "replies1", "replies2"}}, arrivals)
}

func TestLatenessFailsATestThatDoesNotWait(t *testing.T) {
	settleAndCount := func(requeue bool, queue string) func(*testing.T, *warrentest.Server) {
		return func(t *testing.T, s *warrentest.Server) {
			must(s.Broker.DeclareQueue("dead", nil))
			ch := inMemory(t, s).Channel
			must(ch.QueueDeclare("work", true, false, false, false, amqp.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}))
			s.Publish("", "work", warren.Message{})
			d, _, err := ch.Get("work", false)
			require.NoError(t, err)
			require.NoError(t, d.Nack(false, requeue))
			assert.Equal(t, 1, must(ch.QueueDeclarePassive(queue, false, false, false, false, nil)).Messages)
			s.WaitReady(queue, 1)
		}
	}
	for fault, test := range map[warrentest.Fault]func(*testing.T, *warrentest.Server){
		warrentest.LateRequeue: settleAndCount(true, "work"), warrentest.LateDeadLetter: settleAndCount(false, "dead"),
	} {
		t.Run(string(fault), func(t *testing.T) {
			output := explored(t, test, only(fault))
			assert.Equal(t, []string{string(fault) + "_1st_basic.nack"}, runs(t, output, "FAIL"))
			assert.NotContains(t, output, "ready messages, not 1") // it does arrive
		})
	}
}

func TestTheDeadLetterOfAFullQueueCanBeLate(t *testing.T) {
	var seenAtOnce []int
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		a := inMemory(t, s)
		must(a.QueueDeclare("short", true, false, false, false, amqp.Table{"x-max-length": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs"}))
		for range 2 {
			require.NoError(t, a.Publish("", "short", false, false, amqp.Publishing{}))
		}
		seenAtOnce = append(seenAtOnce, must(a.QueueDeclarePassive("jobs", false, false, false, false, nil)).Messages)
		s.WaitReady("jobs", 1)
	}, only(warrentest.LateDeadLetter))
	assert.Equal(t, []int{1, 0}, seenAtOnce)
}

func TestAFaultIsLiftedWhenAMutexStopsTheClockLater(t *testing.T) {
	output := explored(t, func(t *testing.T, s *warrentest.Server) {
		a := inMemory(t, s)
		require.NoError(t, a.Confirm(false))
		var mu sync.Mutex
		publish := func() {
			mu.Lock()
			defer mu.Unlock()
			a.send("1").Wait()
		}
		defer time.AfterFunc(25*time.Millisecond, publish).Stop()
		publish()
	}, only(warrentest.LateConfirm))
	assert.Equal(t, []string{"late_confirm_of_1st_basic.publish"}, runs(t, output, "PASS"), output)
	assert.Contains(t, output, "the run is made again")
}

func TestAPoolThatPublishesUnderAMutexIsExploredAndLeavesNothingBehind(t *testing.T) {
	calls, runs := 0, map[string]bool{}
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		calls++
		runs[t.Name()] = true
		a := inMemory(t, s)
		require.NoError(t, a.Confirm(false))
		var mu sync.Mutex
		var workers sync.WaitGroup
		for i := range 3 {
			workers.Go(func() {
				for range 2 {
					time.Sleep(time.Duration(i+1) * 1234 * time.Microsecond)
					mu.Lock()
					assert.True(t, a.send("1").Wait())
					mu.Unlock()
				}
			})
		}
		workers.Wait()
	}, only(warrentest.LateConfirm, warrentest.MemoryAlarm))
	assert.Greater(t, len(runs), 6)
	assert.Len(t, runs, calls, "a run was made again")
}

func TestADeadlockDuringAFaultIsReported(t *testing.T) {
	output := explored(t, func(t *testing.T, s *warrentest.Server) {
		a := inMemory(t, s)
		require.NoError(t, a.Confirm(false))
		var mu sync.Mutex
		mu.Lock()
		select {
		case <-a.send("1").Done():
		case <-time.After(25 * time.Millisecond):
			mu.Lock()
		}
	}, only(warrentest.LateConfirm))
	assert.Equal(t, []string{"late_confirm_of_1st_basic.publish"}, runs(t, output, "FAIL"), output)
	assert.Contains(t, output, "waits for a mutex")
}

// RabbitMQ lets queue.declare overtake a requeue on its channel, but not basic.get.
func TestALateRequeueStaysAheadOfAGetAndInOrder(t *testing.T) {
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		a := inMemory(t, s)
		get := func() string {
			d, _, err := a.Get("jobs", false)
			require.NoError(t, err)
			return string(d.Body)
		}
		a.send("1", "2", "3")
		assert.Equal(t, "12", get()+get())
		require.NoError(t, a.Nack(2, true, true))
		assert.Equal(t, "123", get()+get()+get())
	}, only(warrentest.LateRequeue))
}

func TestWhatTheTestDoesIsNeverFaulted(t *testing.T) {
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		spy := must(s.Broker.DeclareQueue("spy", nil))
		must(s.Broker.DeclareQueue("kept", &warren.QueueOptions{Durable: true}))
		consumer, ch := must(spy.Consume(t.Context(), nil)), must(s.Connect().Channel())
		require.NoError(t, ch.Confirm(false))
		seed := func() {
			began := time.Now()
			require.NoError(t, spy.Publish(t.Context(), warren.Message{}))
			require.NoError(t, (<-consumer.Deliveries()).Ack())
			assert.True(t, must(ch.PublishWithDeferredConfirm("", "kept", false, false, amqp.Publishing{})).Wait())
			assert.Zero(t, time.Since(began))
		}
		seed()
		time.AfterFunc(time.Second, seed) // while a fault lasts
		threeOrders(none)(t, s)
		time.Sleep(2 * time.Second)
		seed()
		assert.Equal(t, 3, s.Queue("kept").Stats().Ready)
		assert.EqualValues(t, 3, spy.Stats().Delivered)
	})
}

func TestASecondDeliveryReachesConsumersOnTheBrokerInOrder(t *testing.T) {
	var orders []string
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		q, order := must(s.Broker.DeclareQueue("jobs", nil)), ""
		for _, body := range []string{"1", "2", "3"} {
			s.Publish("", "jobs", warren.Message{Body: []byte(body)})
		}
		go q.Handle(t.Context(), func(_ context.Context, d warren.Delivery) error { //nolint:errcheck // it ends with the test
			order += d.BodyString()
			return d.Ack()
		}, nil)
		s.WaitSettled()
		orders = append(orders, order)
	})
	assert.Equal(t, []string{"123", "123123", "12323", "1233"}, orders)
}

func TestAServiceThatPublishesUnderAMutexDoesNotStopTheClock(t *testing.T) {
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		a := inMemory(t, s)
		require.NoError(t, a.Confirm(false))
		var mu sync.Mutex
		var publishers sync.WaitGroup
		for range 2 {
			publishers.Go(func() {
				mu.Lock()
				defer mu.Unlock()
				assert.True(t, a.send("1").Wait())
			})
		}
		publishers.Wait()
	}, only(warrentest.LateConfirm, warrentest.MemoryAlarm))
}

func TestWhatTheClientsOwnRecoveryLeavesBehindIsNotTheApplicationsLeak(t *testing.T) {
	output := explored(t, func(t *testing.T, s *warrentest.Server) {
		conn, err := amqp.DialConfig("amqp://rabbitmq", amqp.Config{Dial: s.Dial, Recovery: &amqp.Recovery{}})
		if err == nil {
			_, _ = conn.Channel() // at which the faults come
			conn.Close()
		}
	}, only(warrentest.CutBefore, warrentest.CutAfter, warrentest.Restart))
	assert.Contains(t, output, "explored 6 runs, of which 0 failed")
}

func TestAMemoryAlarmIsAnnouncedToThePublisher(t *testing.T) {
	var notices []amqp.Blocking
	warrentest.Explore(t, func(t *testing.T, s *warrentest.Server) {
		conn := must(dial(s, "amqp://rabbitmq"))
		blocked := conn.NotifyBlocked(make(chan amqp.Blocking, 2))
		newApp(t, s, func() (*amqp.Connection, error) { return conn, nil }).send("1")
		require.NoError(t, conn.Close())
		for n := range blocked {
			notices = append(notices, n)
		}
	}, only(warrentest.MemoryAlarm))
	assert.Equal(t, []amqp.Blocking{{Active: true, Reason: "low on memory"}, {}}, notices)
}

func TestARunThatCannotEndIsReportedWithItsCauseAndTheNextGoesOn(t *testing.T) {
	for name, c := range map[string]struct {
		onError func(*warrentest.Server)
		cause   string
	}{
		"a hang":  {func(*warrentest.Server) { reportTo(make(chan error), nil) }, `(?s)The test hangs.*\[chan send.*reportTo`},
		"a leak":  {func(*warrentest.Server) { go reportTo(make(chan error), nil) }, `(?s)Goroutines were left.*\[chan send.*reportTo`},
		"a panic": {func(*warrentest.Server) { panic("boom") }, `The test panicked: boom`},
		"a deadlock": {func(*warrentest.Server) {
			var mu sync.Mutex
			for range 2 {
				mu.Lock()
			}
		}, `(?s)waits for a mutex.*\[sync.Mutex.Lock`},
		"a deadlock beside a sleeper": {func(*warrentest.Server) {
			go func() { time.Sleep(time.Second) }()
			var mu sync.Mutex
			for range 2 {
				mu.Lock()
			}
		}, `(?s)waits for a mutex.*\[sync.Mutex.Lock`},
		"a spin": {func(s *warrentest.Server) {
			ch := must(must(dial(s, "amqp://rabbitmq")).Channel())
			for ch.Qos(1, 0, false) == nil {
			}
		}, `The application spins.*basic.qos`},
	} {
		t.Run(name, func(t *testing.T) {
			output := explored(t, func(t *testing.T, s *warrentest.Server) {
				if _, err := dial(s, "amqp://rabbitmq"); err != nil && strings.Contains(t.Name(), "cut_before") {
					c.onError(s)
				}
			}, only(warrentest.CutBefore, warrentest.CutAfter))
			assert.Regexp(t, c.cause, output)
			assert.Equal(t, []string{"cut_before_1st_connection.open"}, runs(t, output, "FAIL"), output)
			assert.Equal(t, []string{"cut_after_1st_connection.open"}, runs(t, output, "PASS"))
		})
	}
}

func TestDiallingWithoutAPauseIsReportedAsASpin(t *testing.T) {
	output := explored(t, func(_ *testing.T, s *warrentest.Server) {
		for {
			if _, err := dial(s, "amqp://rabbitmq"); err == nil {
				return
			}
		}
	}, only(warrentest.Outage))
	assert.Regexp(t, `The application spins.*a refused dial`, output)
}

func TestExploreRefusesWhatItCannotExplore(t *testing.T) {
	connect := func(_ *testing.T, s *warrentest.Server) { must(s.Connect().Channel()) }
	for i, c := range []struct {
		want    string
		explore func(*testing.T)
	}{
		{"nothing to explore", func(t *testing.T) { warrentest.Explore(t, connect) }},
		{"the run without a fault failed", func(t *testing.T) {
			warrentest.Explore(t, func(_ *testing.T, s *warrentest.Server) { s.Next("missing") })
		}},
		{"call it outside one", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { warrentest.Explore(t, connect) }) }},
		{`"flood" is not a fault`, func(t *testing.T) { warrentest.Explore(t, connect, warrentest.WithoutFaults("flood")) }},
		{"only Explore takes", func(t *testing.T) { warrentest.New(t, warrentest.WithMaxRuns(1)) }},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			output := inChild(t, "", c.explore)
			assert.Contains(t, output, c.want)
			assert.Contains(t, output, "--- FAIL: "+t.Name())
		})
	}
}

func TestASleepUnderAContendedMutexIsNamedAsALimitOfVirtualTime(t *testing.T) {
	output := explored(t, func(*testing.T, *warrentest.Server) {
		var mu sync.Mutex
		var workers sync.WaitGroup
		for range 2 {
			workers.Go(func() {
				mu.Lock()
				defer mu.Unlock()
				time.Sleep(time.Millisecond)
			})
		}
		workers.Wait()
	})
	assert.Regexp(t, `waits for a mutex at \S+explore_test.go:\d+\.\s+Another sleeps at \S+explore_test.go:\d+\.`, output)
	assert.Contains(t, output, "the application may well be right")
	assert.NotContains(t, output, "SemacquireMutex")
}

func TestTheFirstMistakesWithExploreAreNamed(t *testing.T) {
	for name, c := range map[string]struct {
		start  func(*warrentest.Server)
		advice string
	}{
		"a URL":   {func(s *warrentest.Server) { s.URL() }, "amqp.Config{Dial: s.Dial}"},
		"no dial": {func(*warrentest.Server) {}, "No client has logged in"},
		"an exit": {func(s *warrentest.Server) { must(dial(s, "amqp://rabbitmq")).Close() }, "is no longer connected"},
	} {
		t.Run(name, func(t *testing.T) {
			output := explored(t, func(_ *testing.T, s *warrentest.Server) {
				c.start(s)
				s.Queue("jobs")
			})
			assert.Contains(t, output, c.advice)
		})
	}
}

func TestARunThatNeverReachesItsFaultIsNotCounted(t *testing.T) {
	output := explored(t, func(t *testing.T, s *warrentest.Server) {
		a := inMemory(t, s)
		require.NoError(t, a.Confirm(false))
		a.send("1").Wait()
		if !strings.Contains(t.Name(), "nack_of_2nd") {
			a.send("2").Wait()
		}
	}, only(warrentest.Nack))
	assert.Contains(t, output, "explored 1 runs, of which 0 failed; 1 left out because their fault did not fire")
}
