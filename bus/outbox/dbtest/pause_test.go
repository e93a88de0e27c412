package dbtest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/bus"
)

func TestResumeRepeatsNothingAndKeepsTheOrder(t *testing.T) {
	for name, takeOver := range map[string]bool{"alone": false, "after another process has taken over": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newVirtualWorld(t)
				var got list[int]
				first, second := w.newProcess(), w.newProcess()
				s := first.subscribe("group", nil, func(ctx context.Context, n int) error {
					if n == 0 {
						time.Sleep(10 * time.Second) // which is longer than a lease
					}
					return got.handle(ctx, n)
				})
				first.box.Start()
				first.publish(numbers, upTo(20)...)
				time.Sleep(time.Second)
				s.Pause()
				if takeOver {
					second.subscribe("group", nil, got.handle)
					second.box.Start()
					w.expect(&got, upTo(20)...)
				}
				time.Sleep(15 * time.Second)
				s.Resume()
				first.publish(numbers, 20)
				first.awaitNoRows()
				assert.Equal(t, upTo(21), got.all())
			})
		})
	}
}

func TestARetryThatIsDueAfterAPauseIsMadeOnceAndHoldsUpNoOtherProcess(t *testing.T) {
	for name, takeOver := range map[string]bool{"alone": false, "after another process has taken over": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w, due := newVirtualWorld(t), time.Now().Add(20*time.Second)
				var got list[int]
				first, second := w.newProcess(), w.newProcess()
				s := first.subscribe("group", &bus.SubscribeOptions{Workers: 2}, func(ctx context.Context, n int) error {
					if time.Now().Before(due) {
						return bus.RetryAfter(errBoom, time.Until(due))
					}
					return got.handle(ctx, n)
				})
				first.box.Start()
				first.publish(numbers, 1)
				time.Sleep(time.Second)
				s.Pause()
				if takeOver {
					second.subscribe("group", nil, got.handle)
					second.box.Start()
				}
				time.Sleep(10 * time.Second)
				assert.Equal(t, takeOver, len(got.all()) > 0)
				s.Resume()
				time.Sleep(20 * time.Second)
				assert.Equal(t, []int{1}, got.all())
			})
		})
	}
}
