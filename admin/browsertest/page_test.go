package browsertest

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// newShop has 12 paid orders behind it, of which billing has rejected one.
func newShop(t *testing.T) *tab {
	p := newTab(t)
	orders := must(p.DeclareExchange("orders", warren.Topic, &warren.ExchangeOptions{AlternateExchange: "unrouted"}))
	notify, failed, unrouted := p.fanout("notify"), p.fanout("failed"), p.fanout("unrouted")
	must(notify.Bind(orders, "order.*.shipped", nil))
	for _, q := range []struct {
		name        string
		from        *warren.Exchange
		key, deadTo string
		consumers   int
	}{
		{"billing", orders, "order.*.paid", "failed", 0}, {"shipping.eu", orders, "order.eu.paid", "failed", 3},
		{"shipping.us", orders, "order.us.paid", "failed", 2}, {"audit", orders, "order.#", "", 1},
		{"email", notify, "", "", 2}, {"sms", notify, "", "", 1}, {"parked", failed, "", "", 0}, {"strays", unrouted, "", "", 0},
	} {
		declared := must(p.DeclareQueue(q.name, &warren.QueueOptions{Durable: true, DeadLetterExchange: q.deadTo}))
		must(declared.Bind(q.from, q.key, nil))
		for range q.consumers {
			must(declared.Consume(t.Context(), &warren.ConsumeOptions{Prefetch: 1}))
		}
	}
	for i := range 12 {
		p.publish("orders", "order.eu.paid", fmt.Sprintf(`{"order": %d, "total": "%d.50 EUR"}`, 1001+i, 19+7*i))
	}
	require.NoError(t, must(p.queue("billing").Next(t.Context())).Reject())
	return p
}

func (p *tab) fanout(name string) *warren.Exchange {
	return must(p.DeclareExchange(name, warren.Fanout, nil))
}

func (p *tab) queue(name string) *warren.Queue { return must(p.Queue(name)) }

func (p *tab) publish(exchange, key, body string) {
	m := warren.Message{Body: []byte(body), ContentType: "application/json", Headers: warren.Table{"shop": "web"}}
	require.NoError(p.t, must(p.Exchange(exchange)).Publish(p.t.Context(), key, m))
}

func TestTheOverviewFollowsTheBroker(t *testing.T) {
	p := newShop(t)
	p.open("overview")
	p.shows(".tile strong", `^32\|4\|12\|0\|`)
	p.shows("td a", `^shipping.eu\|audit\|billing\|parked`)
	for range 100 {
		p.publish("orders", "order.eu.created", "{}")
	}
	p.shows(".legend span", `^Published[1-9].*\|Ready132\|Unacked4$`)
	assert.Len(t, p.texts(".chart polyline"), 6)
	p.screenshot("overview")
	p.Faults().Block("a test")
	p.shows(".alarm", "publishers are blocked")
}

func TestAKeyLightsUpWhereItWouldGo(t *testing.T) {
	const lit = ".node.lit > text:first-of-type"
	p := newShop(t)
	p.open("topology")
	p.shows(".edge.dead-letter", `^[^|]+\|[^|]+\|[^|]+$`)
	assert.Len(t, p.texts(".node"), 12)
	assert.ElementsMatch(t, []string{"1", "2", "3", "2", "1"}, p.texts(".consumers"))
	assert.Empty(t, p.texts(lit))

	p.write("[name=key]", "order")
	p.shows(lit, `^orders\|audit$`)
	p.write("[name=key]", "s")
	p.shows(lit, `^orders\|unrouted\|strays$`)
	p.write("[name=key]", kb.Backspace+".eu.shipped")
	p.shows(lit, `^notify\|orders\|audit\|email\|sms$`)
	p.write("[name=key]", strings.Repeat(kb.Backspace, len("shipped"))+"paid")
	p.shows(lit, `^orders\|audit\|billing\|shipping.eu$`)
	assert.ElementsMatch(t, []string{"order.#", "order.*.paid", "order.eu.paid"}, p.texts(".edge.lit text"))
	p.shows(".verdict", "It would reach 3 queues")
	p.screenshot("topology")
	assert.EqualValues(t, 12, p.Totals().Published)
}

func TestACycleIsDrawn(t *testing.T) {
	p := newTab(t)
	work, wait := p.fanout("work"), p.fanout("wait")
	must(must(p.DeclareQueue("jobs", &warren.QueueOptions{DeadLetterExchange: "wait"})).Bind(work, "", nil))
	must(must(p.DeclareQueue("later", &warren.QueueOptions{DeadLetterExchange: "work"})).Bind(wait, "", nil))
	must(work.Bind(work, "itself", nil))
	p.open("topology")
	p.shows(".node > text:first-of-type", `^wait\|work\|jobs\|later$`)
	assert.Len(t, p.texts(".edge"), 5)
	p.screenshot("cycle")
}

func TestPeekingDisturbsNothingAndPurgeAsksFirst(t *testing.T) {
	p := newShop(t)
	billing := p.queue("billing")
	before := billing.Stats()
	p.open("queues", "billing")
	p.shows(".message[open] pre", `^\{"order": 1002,`)
	assert.Len(t, p.texts(".message"), 11)
	p.confirm("Purge", false)
	p.open("queues", "billing")
	p.shows(".message[open] pre", `^\{"order": 1002,`)
	assert.Equal(t, before, billing.Stats())

	p.publish("", "billing", "new")
	p.click("Peek again")
	p.shows(".message:last-child pre", "^new$")
	p.confirm("Purge", true)
	p.shows(".empty", "No message is ready")
	assert.Zero(t, billing.Stats().Ready)
}

func TestADeadLetterShowsItsHistoryAndIsReplayed(t *testing.T) {
	p := newShop(t)
	p.open("queues", "parked")
	p.shows(".deaths td", `^billing\|rejected\|orders · order.eu.paid\|.*\d.*\|1$`)
	p.screenshot("queue")
	p.click("Replay dead letters")
	p.shows("#notice", "^Sent 1 message back.$")
	assert.Equal(t, []int{0, 12, 11}, []int{p.queue("parked").Stats().Ready, p.queue("billing").Stats().Ready, p.queue("audit").Stats().Ready})
}

func TestPublishingATestMessage(t *testing.T) {
	p := newShop(t)
	p.open("publish")
	p.shows("[name=exchange] option", "orders")
	p.write("[name=exchange]", "unrouted")
	p.write("[name=key]", "k")
	p.write("[name=body]", "hello")
	p.write("[name=headers]", `{"id": 9007199254740993`)
	p.click("Publish")
	p.shows("#notice.error", "Headers must be a JSON object")
	p.write("[name=headers]", "}\n")
	p.shows("#notice", "^Published.$")
	p.screenshot("publish")
	d := must(p.queue("strays").Next(t.Context()))
	assert.Equal(t, []any{"k", "hello", warren.Table{"id": int64(9007199254740993)}}, []any{d.RoutingKey(), d.BodyString(), d.Headers()})

	require.NoError(t, d.Nack())
	p.open("queues", "strays")
	p.shows(".message dd", "9007199254740993")
}

func TestTheTailShowsEventsAndOwnsUpToDrops(t *testing.T) {
	p := newShop(t)
	p.open("tail")
	p.shows("[data-state=connected]", "Waiting")
	p.publish("orders", "order.us.paid", `{"order": 1013}`)
	require.NoError(t, must(p.queue("billing").Next(t.Context())).Reject())
	p.shows(".tail li", `dead-lettered.*1002.*publishedorders · order.us.paid → .*1013`)
	p.screenshot("tail")
	p.write("[type=search]", "1013")
	p.shows(".tail code", `^(\{"order": 1013\}\|?)+$`)
	for range 5000 {
		p.publish("unrouted", "", "")
	}
	p.shows(".dropped", `[\d,]+ events dropped`)
}

func TestAConnectionCanBeClosed(t *testing.T) {
	p := newTab(t)
	connection := must(p.Connect(&warren.ConnectOptions{Label: "worker"}))
	p.open("connections")
	p.shows("td.name", "^worker$")
	p.screenshot("connections")
	p.confirm("Close", true)
	p.shows(".empty", "No connections")
	assert.ErrorIs(t, connection.Err(), warren.ErrClosed)
}

func TestTenThousandQueues(t *testing.T) {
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
	p.write("main select", "Most ready")
	p.shows("td a", `^tenant.7777\|`)
	p.write("[type=search]", "9876")
	p.shows("td a", "^tenant.9876$")

	p.open("topology")
	p.shows(".verdict", "Showing 150 of 10,001")
	p.screenshot("topology-large")
	p.write("[name=key]", "9876")
	p.shows(".node.lit > text:first-of-type", `^tenants\|tenant.9876$`)
	assert.True(t, evaluate[bool](p, `[...document.querySelectorAll(".node.lit")].every((node) => {
		const [box, canvas] = [node, node.closest(".canvas")].map((e) => e.getBoundingClientRect());
		return box.top >= canvas.top && box.bottom <= canvas.bottom;
	})`), "what is lit is in view")
}

func TestTheKeyboardIsEnough(t *testing.T) {
	p := newShop(t)
	tabTo := func(text string) {
		for range 40 {
			if p.do(chromedp.KeyEvent(kb.Tab)); strings.HasPrefix(strings.Join(p.texts(":focus-visible"), ""), text) {
				return
			}
		}
		t.Fatal("Tab does not reach", text)
	}
	p.open("overview")
	tabTo("Topology")
	p.do(chromedp.KeyEvent(kb.Enter))
	p.shows(".node", "parked")
	tabTo("parked")
	p.publish("failed", "", "")
	p.shows(":focus-visible", "^parked.*2 ready") // the focus outlives a redraw
	p.do(chromedp.KeyEvent(kb.Enter))
	p.shows(".message", "dead letter")
	tabTo("Replay")
	p.do(chromedp.KeyEvent(kb.Enter))
	p.shows("#notice", "^Sent 1 message back. 1 stayed: the message is not a dead letter.$")
}

func TestThePageFollowsTheColourScheme(t *testing.T) {
	p := newTab(t)
	p.open("overview")
	red := func(property string) int {
		return evaluate[int](p, `+getComputedStyle(document.body).`+property+`.match(/\d+/)[0]`)
	}
	p.prefer("light")
	assert.Greater(t, red("backgroundColor")-red("color"), 180)
	p.prefer("dark")
	assert.Greater(t, red("color")-red("backgroundColor"), 180)
}

func TestMarkupShowsAsText(t *testing.T) {
	const markup = `<i>"a" &amp; 100%/#?</i>`
	p := newTab(t)
	q := must(p.DeclareQueue(markup, &warren.QueueOptions{Args: warren.Table{markup: markup}}))
	must(q.Bind(p.fanout(markup), markup, nil))
	must(p.DeclareVirtualHost(markup, nil))
	must(p.Connect(&warren.ConnectOptions{Label: markup, Properties: warren.Table{"product": markup}}))
	send := func() {
		headers := warren.Table{markup: markup, "x-death": []any{warren.Table{"queue": markup, "reason": warren.Table{"toString": 1}}, markup, nil}}
		require.NoError(t, q.Publish(t.Context(), warren.Message{Body: []byte(markup), Type: markup, Headers: headers}))
	}
	send()
	asText := func(selectors ...string) {
		for _, selector := range append(selectors, ".vhost option") {
			p.shows(selector, regexp.QuoteMeta(markup))
		}
		assert.Empty(t, p.texts("i"))
	}
	for view, selector := range map[string]string{"overview": "td a", "topology": ".node title", "connections": "td", "publish": "main option", "queues": "td a"} {
		p.open(view)
		asText(selector)
	}
	p.open("queues")
	p.do(chromedp.Click(chromedp.CSS("td a")))
	asText("h1", "pre", "summary b", "dt", "dd", ".deaths td", "td code")
	p.open("tail")
	p.shows("[data-state=connected]", "Waiting")
	send()
	asText(".tail code", ".tail span")
}

func TestARefusalIsShownAndTheLoginStays(t *testing.T) {
	p := newShop(t)
	p.expected = "403"
	require.NoError(t, p.SetPermissions(warren.Permissions{User: "guest", VirtualHost: "/", Read: "^parked$"}))
	p.open("queues", "billing")
	p.shows("#notice.error", "read access to queue 'billing' refused")
	p.do(chromedp.Click(chromedp.CSS("nav a")))
	p.shows(".tile strong", `^32\|`)
}

func TestThePageShowsNothingUntilSomebodyLogsIn(t *testing.T) {
	p := newTab(t)
	p.expected = "401"
	must(p.DeclareQueue("orders", nil))
	p.open("queues")
	p.shows("td", "orders")
	logIn := func(password string) {
		evaluate[chromedp.Void](p, `document.forms[0].username.value = "guest"; document.forms[0].password.value = "`+password+`"; document.forms[0].requestSubmit()`)
	}
	evaluate[chromedp.Void](p, `document.getElementById("logout").click()`)
	p.shows("h1", "^Log in$")
	p.open("queues")
	p.shows("h1", "^Log in$")
	assert.NotContains(t, p.texts("body")[0], "orders")
	logIn("wrong")
	p.shows("#notice", "password is wrong")
	logIn("guest")
	p.shows("td", "orders")
}
