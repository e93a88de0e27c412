package browsertest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func (p *tab) follow(filter string) {
	p.t.Helper()
	p.write("filter", filter)
	p.shows("[data-state=connected]", ".")
}

func TestTheTailKeepsAFollowedMessageThroughAFlood(t *testing.T) {
	p := newShop(t)
	must(must(p.DeclareQueue("refunds", &warren.QueueOptions{DeadLetterExchange: "failed", DeadLetterRoutingKey: "dead"})).Bind(p.fanout("money"), "", nil))
	elsewhere := must(must(p.DeclareVirtualHost("other", nil)).DeclareQueue("refund.eu", nil))
	p.open("tail")
	p.follow("refund.eu")
	for i := range 5000 {
		p.publish("unrouted", "", "")
		require.NoError(t, elsewhere.Publish(t.Context(), warren.Message{}))
		if i == 2500 {
			p.publish("money", "refund.eu", "mine")
			p.reject("refunds")
		}
	}
	p.showsOnly(".tail .tag", "published", "delivered", "rejected", "dead-lettered")
	p.shows(".tail li:first-child", `refunds · dead \(published as refund.eu\) → parked \(rejected\)mine$`)
	p.showsOnly(".tail .note")
	p.screenshot("tail")

	p.follow("")
	for range 5000 {
		p.publish("unrouted", "", "")
	}
	p.shows(".tail .note", `Up to [\d,]+ events dropped`)
}

func TestAPausedTailKeepsItsLinesAndGoesOnInAnotherView(t *testing.T) {
	p := newShop(t)
	p.open("tail")
	p.follow("")
	p.publish("unrouted", "", "apple")
	p.publish("unrouted", "", "pear")
	p.showsOnly(".tail code", "apple", "pear")
	p.click("Pause")
	p.follow("apple")
	p.showsOnly(".tail code", "apple")
	p.follow("")
	p.publish("unrouted", "", "plum")
	p.showsOnly(".tail code", "apple", "pear")

	p.click("Publish")
	p.choose("exchange", "unrouted")
	p.write("body", "fig")
	p.send(1)
	p.shows(".result", "took it")
	p.click("Live tail")
	p.showsOnly(".tail code", "apple", "pear")
	p.click("Resume")
	p.showsOnly(".tail code:not(:empty)", "apple", "pear", "plum", "fig")
}
