package browsertest

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestBackKeepsTheFilterThePageTheKeyAndTheDraft(t *testing.T) {
	p := newShop(t)
	for i := range 60 {
		must(p.DeclareQueue(fmt.Sprintf("tenant.%02d", i), nil))
	}
	p.open("publish")
	p.choose("exchange", "notify")
	p.write("body", "a draft")
	p.click("Topology")
	p.write("key", "order")
	p.click("Queues")
	p.write("filter", "tenant")
	p.shows(".pager span", "^60 queues")
	p.click("Next")
	p.click("tenant.55")
	p.shows("h1", "^tenant.55")

	p.run("history.back()")
	p.shows(".queues .pager span", "^60 queues · page 2 of 2$")
	assert.Equal(t, "tenant", p.valueOf("filter"))
	p.run("history.back()")
	p.showsOnly(litNodes, "orders", "audit")
	p.run("history.back()")
	p.shows("h1", "^Publish")
	p.shows("[name=exchange] option", "notify")
	assert.Equal(t, []string{"notify", "a draft"}, []string{p.valueOf("exchange"), p.valueOf("body")})
}

func TestALinkToAForbiddenVirtualHostIsNoTrap(t *testing.T) {
	p := newShop(t)
	must(p.DeclareVirtualHost("secret", nil))
	require.NoError(t, p.SetUser(warren.User{Name: "guest", Password: "guest", Tags: []string{"management"}}))
	p.load(placeOf("queues", "secret"))
	p.shows("main", "^The virtual host secret does not exist, or you have no access to it. Go to /$")
	p.showsOnly(".vhost option", "Choose one", "/")
	assert.NotContains(t, p.texts("nav a"), "Definitions")
	p.click("Overview")
	p.shows(".tile strong", `^32\|`)
}

func TestARefusalIsShownAndTheLoginStays(t *testing.T) {
	p := newShop(t)
	p.expected = "403"
	require.NoError(t, p.SetPermissions(warren.Permissions{User: "guest", VirtualHost: "/", Read: "^parked$"}))
	p.open("queues", "billing")
	p.shows("#notice.error", "read access to queue 'billing'.* refused")
	p.click("Overview")
	p.shows(".tile strong", `^32\|`)
}

func TestThePageShowsNothingUntilSomebodyLogsIn(t *testing.T) {
	p := newShop(t)
	p.expected = "401"
	p.open("queues")
	p.shows("#user b", "^guest$")
	p.click("Log out")
	p.shows("h1", "^Log in$")
	p.open("queues")
	p.shows("h1", "^Log in$")
	assert.NotRegexp(t, "billing|guest", p.texts("body")[0])
	p.write("username", "guest")
	p.write("password", "wrong"+enter)
	p.shows("#notice", "^The name or the password is wrong.$")
	p.write("password", "guest"+enter)
	p.shows("td", "billing")
}

func TestALoginThatStopsWorkingIsExplained(t *testing.T) {
	p := newTab(t)
	p.expected = "401"
	p.open("queues")
	p.shows("#user b", "^guest$")
	require.NoError(t, p.SetUser(warren.User{Name: "guest", Password: "another", Tags: []string{warren.Administrator}}))
	p.shows("h1", "^Log in$")
	p.shows("#notice", "no longer accepts your login")
}

func TestTheKeyboardIsEnough(t *testing.T) {
	p := newShop(t)
	// Unlike the selector :focus, this does not need the browser's window to have the focus.
	const focused = "document.activeElement.textContent"
	tabTo := func(text string) {
		for range 50 {
			p.press(tabKey)
			if strings.HasPrefix(evaluate[string](p, focused), text) {
				return
			}
		}
		t.Fatal("Tab does not reach", text)
	}
	p.open("overview")
	tabTo("Topology")
	p.press(enter)
	p.shows(".node", "parked")
	tabTo("parked")
	p.publish("failed", "", "")
	p.holds("/^parked.*2 ready/.test(" + focused + ")") // the focus outlives a redraw
	p.press(enter)
	p.shows(".message", "dead letter")
	tabTo("Replay all")
	p.press(enter)
	p.holds(`document.activeElement.closest("dialog") && ` + focused + ` === "Cancel"`)
	p.press(tabKey + enter)
	p.shows("#notice", "^Sent 1 message back. 1 stayed: the message is not a dead letter.$")
}

func TestThePageFollowsTheColourScheme(t *testing.T) {
	p := newTab(t)
	c := p.chromium()
	p.open("overview")
	red := func(property string) int {
		return evaluate[int](p, `+getComputedStyle(document.body).`+property+`.match(/\d+/)[0]`)
	}
	c.prefer("light")
	assert.Greater(t, red("backgroundColor")-red("color"), 180)
	c.prefer("dark")
	assert.Greater(t, red("color")-red("backgroundColor"), 180)
}

func TestAPhoneShowsWholeNamesAndEveryButton(t *testing.T) {
	p := newShop(t)
	require.NoError(t, p.chromium().resize(360, 740))
	must(p.DeclareQueue("billing.invoices.retry", &warren.QueueOptions{Type: warren.Quorum, Durable: true, MaxLength: 5, DeadLetterExchange: "failed"}))
	must(p.Connect(&warren.ConnectOptions{Label: "10.0.0.7:53124 -> 10.0.0.1:5672", Properties: warren.Table{"connection_name": "invoices", "product": "amqp091-go"}}))
	for range 50 { // for a pager with all its buttons
		p.publish("failed", "", "")
	}
	for _, view := range []struct{ place, ready string }{
		{"overview", "td a"}, {"topology", ".node"}, {"exchanges", "td a"}, {"exchanges orders", "td code"}, {"queues", "td a"},
		{"queues parked", ".deaths"}, {"connections", "td button"}, {"publish", "[name=exchange] option"}, {"tail", ".empty"}, {"definitions", "form"},
	} {
		place := strings.Fields(view.place)
		p.open(place[0], place[1:]...)
		p.shows(view.ready, ".")
		p.screenshot("phone-" + strings.Join(place, "-"))
		offEdge := all("button, input, select, nav a, td") + ".filter((e) => e.getBoundingClientRect().right > 360).map((e) => e.outerHTML)"
		assert.Empty(t, evaluate[[]string](p, offEdge), view.place)
		squeezed := all("td.name") + ".filter((e) => e.offsetWidth < 250).map((e) => e.textContent)"
		assert.Empty(t, evaluate[[]string](p, squeezed), view.place)
	}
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
		t.Helper()
		for _, selector := range append(selectors, ".vhost option") {
			p.shows(selector, regexp.QuoteMeta(markup))
		}
		assert.Empty(t, p.texts("i"))
	}
	p.open("overview")
	asText("td a")
	for _, view := range [][2]string{{"Topology", ".node title"}, {"Connections", ".connections td"}, {"Exchanges", ".exchanges td a"}, {"Publish", "main option"}} {
		p.click(view[0])
		asText(view[1])
	}
	p.send(1)
	asText(".result a")
	p.click(markup)
	asText("h1", "pre", "summary b", "dt", "dd", ".deaths td", "td code")
	p.click("Purge")
	asText("dialog")
	p.open("tail")
	p.follow("")
	send()
	asText(".tail code", ".tail span")
}
