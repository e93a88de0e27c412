package browsertest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

const (
	nodes    = ".node > text:first-of-type"
	litNodes = ".node.lit > text:first-of-type"
	litEdges = ".edge.lit title"
)

// inView is an expression for whether some node that matches can be seen without scrolling the drawing.
func inView(selector string) string {
	return all(selector) + `.some((node) => {
		const [box, canvas] = [node, node.closest(".canvas")].map((e) => e.getBoundingClientRect());
		return box.top >= canvas.top && box.bottom <= canvas.bottom && box.left >= canvas.left && box.left < canvas.right;
	})`
}

func TestAKeyLightsUpWhereItWouldGo(t *testing.T) {
	p := newShop(t)
	p.open("topology")
	p.shows(".edge.dead-letter", `^[^|]+\|[^|]+\|[^|]+$`)
	assert.Len(t, p.texts(".node"), 12)
	assert.ElementsMatch(t, []string{"1", "2", "3", "2", "1"}, p.texts(".consumers"))
	assert.Empty(t, p.texts(litNodes))

	p.write("key", "order")
	p.showsOnly(litNodes, "orders", "audit")
	p.press("s")
	p.showsOnly(litNodes, "orders", "unrouted", "strays")
	p.press(backspace + ".eu.shipped")
	p.showsOnly(litNodes, "notify", "orders", "audit", "email", "sms")
	p.write("key", "order.eu.paid")
	p.showsOnly(".edge.lit text", "order.#", "order.*.paid", "order.eu.paid")
	p.shows(".verdict", "^It would reach 3 queues: audit, billing, shipping.eu. $")
	p.screenshot("topology")
	assert.EqualValues(t, 12, p.Totals().Published)
}

func TestOnlyTheHopsThatAreTakenLightUp(t *testing.T) {
	p := newTab(t)
	front, back, spare := must(p.DeclareExchange("front", warren.Topic, &warren.ExchangeOptions{AlternateExchange: "spare"})), p.fanout("back"), p.fanout("spare")
	checks := must(p.DeclareQueue("checks", nil))
	must(checks.Bind(front, "check", nil))
	must(checks.Bind(front, "recheck", nil))
	must(back.Bind(front, "check.failed", nil))
	must(p.fanout("void").Bind(front, "lost", nil))
	must(checks.Bind(back, "", nil))
	must(checks.Bind(spare, "", nil))
	p.open("topology")
	p.write("key", "check")
	p.showsOnly(litEdges, "binding from front to checks check")
	p.press(".failed")
	p.showsOnly(litEdges, "binding from front to back check.failed", "binding from back to checks")
	p.write("key", "other")
	p.showsOnly(litEdges, "alternate from front to spare", "binding from spare to checks")
	p.write("key", "lost")
	p.showsOnly(litEdges, "binding from front to void lost")
	p.shows(".verdict", "^It would reach no queue. void has no bindings. $")
}

func TestTheSentenceAboutARouteIsNeverStale(t *testing.T) {
	p := newTab(t)
	p.expected = "404"
	x := must(p.DeclareExchange("kinds", warren.Headers, nil))
	must(must(p.DeclareQueue("orders", nil)).Bind(x, "", warren.Table{"kind": "order"}))
	p.open("topology")
	p.write("headers", `{"kind": "order"}`)
	p.shows(".verdict", "^It would reach 1 queue")
	p.press(backspace)
	p.shows(".verdict", "^Headers must be a JSON object")
	assert.Empty(t, p.texts(litNodes))
	p.write("headers", `{"kind": "other"}`)
	p.shows(".verdict", "^It would reach no queue. No binding of kinds matches. $")
	require.NoError(t, x.Delete(nil))
	p.shows(".verdict", "^no exchange 'kinds'")
}

func TestACycleIsDrawn(t *testing.T) {
	p := newTab(t)
	work, wait := p.fanout("work"), p.fanout("wait")
	must(must(p.DeclareQueue("jobs", &warren.QueueOptions{DeadLetterExchange: "wait"})).Bind(work, "", nil))
	must(must(p.DeclareQueue("later", &warren.QueueOptions{DeadLetterExchange: "work"})).Bind(wait, "", nil))
	must(work.Bind(work, "itself", nil))
	p.open("topology")
	p.showsOnly(nodes, "wait", "work", "jobs", "later")
	assert.Len(t, p.texts(".edge"), 5)
	p.screenshot("cycle")
}

func TestManyLongNamesStayWholeAndInView(t *testing.T) {
	p := newTab(t)
	var names []string
	for i := range 20 {
		x, q := fmt.Sprint("acceptance.tests.exchanges.fanout", i), fmt.Sprint("acceptance.tests.queues.client-named.", i, ".durable.not-exclusive")
		names = append(names, p.fanout(x).Name(), must(p.DeclareQueue(q, nil)).Name())
	}
	must(p.queue(names[1]).Bind(must(p.Exchange(names[0])), "", nil)) // the first and the last by name
	must(p.queue(names[19]).Bind(must(p.Exchange(names[18])), "", nil))
	p.open("topology")
	p.showsOnly(nodes, names...)
	p.holds(inView(`[data-key$=fanout0]`) + "&&" + inView(`[data-key$=fanout9]`))
	p.holds(all(".node") + `.every((node) => node.querySelector("text").getBBox().width < node.querySelector("rect").getBBox().width)`)
	p.screenshot("topology-long-names")

	p.write("key", "k")
	p.shows(".verdict", "^It would reach 1 queue")
	assert.Len(t, p.texts(nodes), 40)
	p.click("Only the route")
	p.shows(".verdict", "Showing 2 of 40")
	p.write("key", "")
	p.showsOnly(nodes, names...)
}

func TestALongExchangeTypeStaysInsideItsNode(t *testing.T) {
	p, _, _ := newBusTab(t)
	p.open("topology")
	p.shows(".node .note", "delayed-message exchange")
	p.holds(all(".node") + `.every((node) => node.querySelector(".note").getBoundingClientRect().right < node.querySelector("rect").getBoundingClientRect().right)`)
}

func TestShowOnlyGoesAllTheWayAndSoDoesTheExport(t *testing.T) {
	p := newShop(t)
	p.open("topology")
	p.write("only", "sms")
	p.showsOnly(nodes, "orders", "notify", "sms")
	p.write("only", "billing")
	p.showsOnly(nodes, "orders", "billing", "failed", "parked")
	name, text := p.download("Export as Mermaid")
	assert.Equal(t, "topology.mmd", name)
	assert.Contains(t, string(text), "parked")
	assert.NotContains(t, string(text), "audit")
}

func TestTenThousandQueues(t *testing.T) {
	skipIfShort(t)
	p := newTab(t)
	x := must(p.DeclareExchange("tenants", warren.Direct, nil))
	for i := range 10_000 {
		must(must(p.DeclareQueue(fmt.Sprintf("tenant.%04d", i), nil)).Bind(x, fmt.Sprint(i), nil))
	}
	p.publish("tenants", "7777", "")
	p.open("queues")
	p.shows(".pager span", "^10,000 queues · page 1 of 200$")
	p.click("Next")
	p.shows("td a", `^tenant.0050\|.*tenant.0099$`)
	p.screenshot("queues")
	p.choose("order", "messages_ready")
	p.shows("td a", `^tenant.7777\|`)
	p.write("filter", "9876")
	p.shows("td a", "^tenant.9876$")

	p.open("topology")
	p.shows(".verdict", "Showing 150 of 10,001")
	p.holds(inView(".node.exchange"))
	p.write("key", "9876")
	p.showsOnly(litNodes, "tenants", "tenant.9876")
	p.holds(inView(".node.queue.lit"))
	p.screenshot("topology-large")
	name, text := p.download("Export as Mermaid")
	assert.Equal(t, []any{"topology.md", 20}, []any{name, strings.Count(string(text), "```mermaid")})
}
