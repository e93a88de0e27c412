package dbtest

import (
	"testing"

	"github.com/warren/warren/bus"
)

func TestAGroupThatStartsInThePastGetsEachCommittedEventOnce(t *testing.T) {
	contract(t, func(w *world) {
		p := w.newProcessWith(bus.Options{History: &bus.History{Topics: []string{string(numbers)}}})
		early := p.collect("early")
		p.box.Start()
		p.publish(numbers, 1, 2)
		w.expect(early, 1, 2)

		late := new(list[int])
		p.subscribe("late", &bus.SubscribeOptions{From: bus.Beginning}, late.handle)
		p.publish(numbers, 3) // while its copy of the history is being made
		w.expect(late, 1, 2, 3)
		p.publish(numbers, 4)
		w.expect(late, 1, 2, 3, 4)
	})
}
