package browsertest

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// tick chooses the nth message or event on the page.
func (p *tab) tick(n int) {
	p.t.Helper()
	p.clickOn(fmt.Sprintf("%s[%d]", all(".message > input"), n-1), 1)
}

func TestPeekingDisturbsNothingAndPurgeAsksFirst(t *testing.T) {
	p := newShop(t)
	billing := p.queue("billing")
	before := billing.Stats()
	p.open("queues", "billing")
	p.shows("[open] pre", `^\{"order": 1002,`)
	assert.Len(t, p.texts(".message"), 11)
	assert.NotContains(t, p.texts("button"), "Replay all", "there is no dead letter")
	p.click("Purge")
	p.answer(`of billing in the virtual host /\? It has 11 now`, "Cancel")
	assert.Equal(t, before, billing.Stats())

	p.publish("", "billing", "new")
	p.click("Refresh")
	p.shows(".message:last-child code", "^new$")
	p.click("Purge")
	p.answer("It has 12 now", "Purge")
	p.shows(".empty", "No message is ready")
	assert.Zero(t, billing.Stats().Ready)
}

func TestDeadLettersArePagedChosenReplayedAndDiscarded(t *testing.T) {
	p := newTab(t)
	must(must(p.DeclareQueue("dead", nil)).Bind(p.fanout("failed"), "", nil))
	must(p.DeclareQueue("work", &warren.QueueOptions{DeadLetterExchange: "failed"}))
	for i := range 45 {
		p.publish("", "work", fmt.Sprint(i+1))
		p.reject("work")
	}
	p.open("queues", "dead")
	p.shows(".deaths td", `^work\|rejected\|amq.default · work\|.*\d.*\|1$`)
	p.shows(".chooser .pager span", "^1 to 20 of 45 messages")
	p.tick(2)
	p.screenshot("queue")
	p.click("Next")
	p.shows(".chooser .pager span", "^21 to 40 of 45")
	p.tick(3)
	p.click("Replay chosen")
	p.answer("Replay 2 messages of dead in the virtual host /", "Replay")
	p.shows("#notice", "^Sent 2 messages back.$")
	assert.Equal(t, []string{"2", "23"}, p.bodies("work"))

	p.shows(".chooser .pager span", "^21 to 40 of 43")
	p.click("Next")
	p.showsOnly(".message summary code", "43", "44", "45")
	p.click("All on this page")
	require.NoError(t, must(p.queue("dead").Next(t.Context())).Ack()) // so the others move up
	p.click("Discard chosen")
	p.answer("Delete 3 messages", "Discard")
	p.shows("#notice", "^Discarded 3 messages.$")
	left := p.bodies("dead")
	assert.Equal(t, []any{39, "3", "42"}, []any{len(left), left[0], left[38]})

	p.shows(".chooser .pager span", "^1 to 20 of 39")
	p.run(`new MutationObserver(() => { // the bar may be there only for a moment
		for (const bar of document.querySelectorAll("progress")) document.body.dataset.progress = bar.max;
	}).observe(document.body, { childList: true, subtree: true })`)
	p.click("Replay all")
	p.answer("which had 39 messages", "Replay")
	p.shows("#notice", "^Sent 39 messages back.$")
	assert.Equal(t, "39", evaluate[string](p, "document.body.dataset.progress"))
	assert.Len(t, p.bodies("work"), 41)
}

func TestABinaryBodyShowsInHexAndDownloadsWhole(t *testing.T) {
	p := newTab(t)
	body := bytes.Repeat([]byte("\x08\x01\x12\x04shop"), 20_000) // which is also valid UTF-8
	require.NoError(t, must(p.DeclareQueue("blobs", nil)).Publish(t.Context(), warren.Message{Body: body}))
	p.open("queues", "blobs")
	p.shows("pre", `^000000  08 01 12 04 73 68 6f 70 08 01 12 04 73 68 6f 70  \.\.\.\.shop`)
	p.shows(".message .hint", "^The first 64 KiB of 156.3 KiB.$")
	p.screenshot("hex")
	p.click("Show as text")
	p.shows("pre", "^\x08\x01\x12\x04shop")
	_, saved := p.download("Download")
	assert.True(t, bytes.Equal(body, saved))
}

func TestADeletedQueueShowsNoFigures(t *testing.T) {
	p := newShop(t)
	p.expected = "404"
	p.open("queues", "billing")
	p.shows(".tile strong", `^11\|`)
	must(p.queue("billing").Delete(nil))
	p.shows("main", "^billingThere is no queue of this name in the virtual host /.$")
	must(p.DeclareQueue("billing", nil))
	p.shows(".tile strong", `^0\|`)
}

func TestEveryHolderIsShownAndLeadsToItsConnection(t *testing.T) {
	p := newTab(t)
	q := must(p.DeclareQueue("work", nil))
	for i := range 250 {
		must(p.Connect(&warren.ConnectOptions{Label: fmt.Sprint("idle ", i)}))
	}
	worker := must(p.Connect(&warren.ConnectOptions{Label: "10.0.0.7:5000", Properties: warren.Table{"connection_name": "worker"}}))
	for range 3 {
		p.publish("", "work", "")
	}
	must(q.Next(t.Context()))
	cancelled := must(q.Consume(t.Context(), &warren.ConsumeOptions{Tag: "old", Prefetch: 1}))
	for range 100 {
		must(q.Consume(t.Context(), &warren.ConsumeOptions{Prefetch: 1}))
	}
	require.NoError(t, cancelled.Cancel())
	must(must(worker.Channel(nil)).Consume("work", &warren.ConsumeOptions{Tag: "last", Priority: 1}))
	p.publish("", "work", "")

	p.open("queues", "work")
	p.shows(".holders tbody tr", `^Taken by a getin Go–1\|oldcancelledin Go11\|[^|]+in Go11\|lastworker, channel 1\w+1\|`)
	p.shows(".holders .pager span", "^103 holders")
	p.screenshot("holders")
	p.click("worker")
	p.showsOnly("td.name", "worker10.0.0.7:5000")
	p.write("filter", "")
	p.shows(".pager span", "^251 connections · page 1 of 6$")
	p.write("filter", "worker")
	p.showsOnly("td.name", "worker10.0.0.7:5000")
	p.screenshot("connections")
	p.click("Close")
	p.answer("Close the connection worker", "Close")
	p.shows(".empty", "No connection matches")
	assert.ErrorIs(t, worker.Err(), warren.ErrClosed)
}
