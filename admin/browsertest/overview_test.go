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

func TestTheOverviewFollowsOneVirtualHost(t *testing.T) {
	p := newShop(t)
	elsewhere := must(must(p.DeclareVirtualHost("other", nil)).DeclareQueue("elsewhere", nil))
	for range 50 {
		require.NoError(t, elsewhere.Publish(t.Context(), warren.Message{}))
	}
	must(elsewhere.Purge())
	p.open("overview")
	p.shows(".tile strong", `^32\|4\|12\|0\|`)
	p.shows("td a", `^shipping.eu\|audit\|billing\|parked`)
	p.shows(".empty", "^Nothing has been dropped here.$")

	full := must(p.DeclareQueue("full", &warren.QueueOptions{MaxLength: 1, Overflow: warren.RejectPublish}))
	require.NoError(t, full.Publish(t.Context(), warren.Message{}))
	require.ErrorIs(t, full.Publish(t.Context(), warren.Message{}), warren.ErrQueueFull)
	p.shows(".tile", `\|Published141 refused, 0 unroutable\|`)
	p.until(func() error {
		p.publish("orders", "order.eu.created", "{}")
		if legend := strings.Join(p.texts(".legend span"), "|"); !regexp.MustCompile(`^Published[1-9]`).MatchString(legend) {
			return fmt.Errorf("no rate in %s", legend)
		}
		return nil
	})
	p.screenshot("overview")
	p.Faults().Block("a test")
	p.shows(".alarm", "publishers are blocked")
}

func TestAFrozenServerIsNotShownAsCurrent(t *testing.T) {
	skipIfShort(t)
	p := newShop(t)
	p.open("overview")
	p.shows(".legend b", `^0\|0\|0\|0\|32\|4$`)
	thaw := p.freeze(t)
	p.shows("#outage", `^The broker does not answer. What is shown is from \d`)
	p.shows(".legend b", `^(–\|){5}–$`)
	assert.Empty(t, p.texts(".chart circle"))
	p.screenshot("outage")
	thaw()
	p.shows("#outage", "^$")
	p.shows(".legend b", `\|32\|4$`)
	assert.GreaterOrEqual(t, len(p.texts(".card:last-child > .chart .series-0 polyline")), 2, "the line has a gap")
}

func TestAViewThatIsOpenedInAnOutageComesToLife(t *testing.T) {
	skipIfShort(t)
	p := newShop(t)
	p.expected = "net::ERR_"
	p.open("overview")
	mend := p.crash()
	p.shows("#outage", "^The broker does not answer")
	p.click("Publish")
	p.shows("h1", "^Publish a message$")
	assert.NotContains(t, p.texts("body")[0], "fetch")
	mend()
	p.shows("[name=exchange] option", "orders")
	p.shows("#outage", "^$")

	p.crash()
	p.clickOn(labelled("main button", "Publish"), 1)
	p.shows(".result", "may or may not have been done")
}
