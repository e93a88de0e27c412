package boltstore_test

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

var (
	kills        = flag.Int("kills", 5, "how often to kill a broker under load")
	damageRounds = flag.Int("damage", 200, "how many bits to flip, one at a time")
)

// With these in its environment, the test binary does one of the children's jobs.
const childJob, childDir = "WARREN_TEST_JOB", "WARREN_TEST_DIR"

var children = map[string]func(dir string){"load": runUnderLoad}

func startChild(t *testing.T, job, dir string) (*exec.Cmd, *bufio.Scanner) {
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env, child.Stderr = append(os.Environ(), childJob+"="+job, childDir+"="+dir), os.Stderr
	stdout := must(child.StdoutPipe())
	require.NoError(t, child.Start())
	return child, bufio.NewScanner(stdout)
}

// runUnderLoad publishes numbers to "archive" and "work". It acks the even ones
// from "work", and dead-letters the odd ones to "failed". It prints each confirm
// after it has come, and each ack before it is made.
func runUnderLoad(dir string) {
	ctx, b := context.Background(), must(openOn(dir, smallFiles))
	x := must(b.Exchange("amq.fanout"))
	must(must(b.DeclareQueue("failed", durable)).Bind(must(b.Exchange("amq.topic")), "#", nil))
	must(must(b.DeclareQueue("archive", durable)).Bind(x, "", nil))
	work := must(b.DeclareQueue("work", &warren.QueueOptions{Type: warren.Quorum, Durable: true, DeadLetterExchange: "amq.topic"}))
	must(work.Bind(x, "", nil))
	go func() {
		for d := range must(work.Consume(ctx, nil)).Deliveries() {
			switch n := number(d.BodyString()); {
			case n%5 == 0 && !d.Redelivered():
				_ = d.Nack()
			case n%2 == 0:
				fmt.Println("acked", n)
				_ = d.Ack()
			default:
				_ = d.Reject()
			}
		}
	}()
	ch := must(must(b.Connect(nil)).Channel(nil))
	_ = ch.Confirm()
	published, notices := 0, make([]warren.Notice, 64)
	for confirmed := 0; confirmed < 1_000_000; {
		for ; published < confirmed+256; published++ {
			must(ch.Publish(ctx, "amq.fanout", "", persistent(fmt.Sprintf("%0*d", published%700, published))))
		}
		for _, n := range notices[:must(ch.Receive(ctx, notices))] {
			if n.Kind != warren.NoticeAccepted {
				panic(n.Err)
			}
			fmt.Println("confirmed", confirmed)
			confirmed++
		}
	}
}

func number(body string) int { return must(strconv.Atoi(body)) }

func numbers(b *warren.Broker, queue string) (all []int) {
	for _, body := range bodies(b, queue) {
		all = append(all, number(body))
	}
	return all
}

func TestAKilledBrokerLosesNothingConfirmed(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(3, 4))
	for round := range *kills {
		child, lines := startChild(t, "load", dir)
		confirmed, acked := 0, map[int]bool{}
		for left := 1 + random.IntN(5000); lines.Scan(); {
			var what string
			var n int
			must(fmt.Sscan(lines.Text(), &what, &n))
			if what == "confirmed" {
				confirmed = n + 1
			} else {
				acked[n] = true
			}
			if left--; left == 0 {
				_, err := boltstore.Open(dir)
				require.ErrorIs(t, err, boltstore.ErrInUse)
				require.NoError(t, child.Process.Kill())
			}
		}
		require.Error(t, child.Wait())
		require.Positive(t, confirmed+len(acked), "round %d", round)

		b := must(tryOpen(dir))
		archive, owed := numbers(b, "archive"), map[int]bool{}
		require.GreaterOrEqual(t, len(archive), confirmed, "round %d", round)
		for i, n := range archive {
			require.Equal(t, i, n, "round %d", round)
		}
		for _, n := range slices.Concat(numbers(b, "work"), numbers(b, "failed")) {
			owed[n] = true
		}
		for n := range confirmed {
			require.True(t, owed[n] || acked[n], "round %d lost %d", round, n)
		}
		for _, queue := range []string{"archive", "work", "failed"} {
			must(must(b.Queue(queue)).Purge())
		}
		assert.NoError(t, b.Close())
	}
}
