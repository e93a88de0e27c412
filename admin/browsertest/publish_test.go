package browsertest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func (p *tab) send(times int) {
	p.t.Helper()
	p.clickOn(labelled("main button", "Publish"), times)
}

func TestAPublishHasItsPropertiesAndHappensOnce(t *testing.T) {
	p := newShop(t)
	p.open("publish")
	p.choose("exchange", "unrouted")
	p.write("key", "k")
	p.write("body", "/wA=")
	p.choose("encoding", "base64")
	p.click("Properties")
	for name, value := range map[string]string{"content_type": "a/b", "correlation_id": "c7", "expiration": "600000", "priority": "3", "timestamp": "1700"} {
		p.write(name, value)
	}
	p.write("headers", `{"id": 18446744073709551615`)
	p.send(1)
	p.shows(".result", "Headers must be a JSON object")
	p.write("headers", `{"id": 18446744073709551615}`+enter)
	p.shows(".result", "18446744073709551615 does not fit")
	p.write("headers", `{"id": 9007199254740993}`)
	p.send(2)
	p.shows(".result", "1 of 1 queue took it.strays took it.$")
	p.screenshot("publish")

	p.click("strays")
	p.shows(".message dd", "9007199254740993")
	require.Equal(t, 1, p.queue("strays").Stats().Ready)
	d := must(p.queue("strays").Next(t.Context()))
	m := d.Message()
	assert.Equal(t, []any{"k", "\xff\x00", warren.Table{"id": int64(9007199254740993)}, "a/b", "c7", 10 * time.Minute, uint8(3), int64(1700)},
		[]any{d.RoutingKey(), d.BodyString(), m.Headers, m.ContentType, m.CorrelationID, m.Expiration, m.Priority, m.Timestamp.Unix()})
}

func TestAPublishSaysWhatEachQueueDid(t *testing.T) {
	p := newTab(t)
	x := p.fanout("all")
	p.open("publish")
	p.choose("exchange", "all")
	p.write("body", "hello")
	p.send(1)
	p.shows(".result", "It matched no queue")
	for name, options := range map[string]*warren.QueueOptions{
		"roomy": nil, "latest": {MaxLength: 1}, "strict": {MaxLength: 1, Overflow: warren.RejectPublish}, "tiny": {MaxLengthBytes: 2},
	} {
		must(must(p.DeclareQueue(name, options)).Bind(x, "", nil))
	}
	p.publish("all", "", "hi")
	p.send(1)
	p.shows(".result b", "2 of 4 queues took it.$")
	p.showsOnly(".result li", "roomy took it.", "latest took it, and pushed out 1 other message to make room.",
		"strict refused it, because the queue is full.", "tiny discarded it at once, because the queue is full.")
}
