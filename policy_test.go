package warren_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func applyPolicy(t *testing.T, b *warren.Broker, p warren.Policy) {
	t.Helper()
	require.NoError(t, must(b.VirtualHost("/")).SetPolicy(p))
}

func TestAPolicyAloneSetsUpDeadLetteringForPresentAndFutureQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, present := channelAndQueue(t, nil, "keeps its deadline")
		parked := must(b.DeclareQueue("parked", nil))
		applyPolicy(t, b, warren.Policy{Name: "p", Pattern: "^q", Definition: warren.Table{
			"message-ttl": 1000, "dead-letter-exchange": "", "dead-letter-routing-key": "parked",
		}})
		publish(t, must(b.DeclareQueue("q2", nil)), "future")
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"keeps its deadline"}, takeAll(t, present))
		publish(t, present, "present")
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"future", "present"}, peekStarred(parked))

		require.NoError(t, must(b.VirtualHost("/")).DeletePolicy("p"))
		publish(t, present, "stays")
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"stays"}, peekStarred(present))
	})
}

func TestTheLowestOfArgumentPolicyAndOperatorPolicyIsTheLimit(t *testing.T) {
	for _, limits := range [][3]int{{2, 3, 4}, {3, 2, 4}, {4, 3, 2}} {
		b, _, q := channelAndQueue(t, &warren.QueueOptions{MaxLength: limits[0]}, "a", "b", "c", "d")
		applyPolicy(t, b, warren.Policy{Name: "p", Definition: warren.Table{"max-length": limits[1]}})
		applyPolicy(t, b, warren.Policy{Name: "p", Operator: true, Definition: warren.Table{"max-length": limits[2]}})
		assert.Equal(t, []string{"c", "d"}, peekStarred(q), limits)
	}
}

func TestAnArgumentOutranksAPolicyExceptForAQuorumQueuesOverflow(t *testing.T) {
	for queueType, want := range map[warren.QueueType]error{warren.Classic: warren.ErrQueueFull, warren.Quorum: nil} {
		b, _, q := channelAndQueue(t, &warren.QueueOptions{
			Type: queueType, Durable: true, MaxLength: 1, Overflow: warren.RejectPublish, DeadLetterExchange: "own",
		}, "a")
		applyPolicy(t, b, warren.Policy{Name: "p", Definition: warren.Table{"overflow": "drop-head", "dead-letter-exchange": "other"}})
		assert.ErrorIs(t, q.Publish(t.Context(), text("b")), want)
		assert.Equal(t, 1, q.Stats().Ready)
		assert.Equal(t, "own", *q.Info().DeadLetterExchange)
	}
}

func TestOnlyThePolicyOfHighestPriorityApplies(t *testing.T) {
	b, _, q := channelAndQueue(t, nil)
	v := must(b.VirtualHost("/"))
	high := warren.Policy{Name: "high", Priority: 2, Definition: warren.Table{"max-length": 9}}
	applyPolicy(t, b, high)
	applyPolicy(t, b, warren.Policy{Name: "low", Priority: 1, Definition: warren.Table{"message-ttl": 5}})
	assert.Equal(t, warren.Table{"max-length": int64(9)}, q.Info().EffectivePolicy)

	high.Priority = 0
	applyPolicy(t, b, high)
	assert.Equal(t, "low", q.Info().Policy)

	assert.ErrorIs(t, v.DeleteOperatorPolicy("low"), warren.ErrNotFound)
	require.NoError(t, v.DeletePolicy("low"))
	assert.Equal(t, "high", q.Info().Policy)
}

func TestAPolicyReachesOnlyItsTargetsThatSupportItsKeys(t *testing.T) {
	for _, c := range []struct {
		target warren.PolicyTarget
		key    string
		want   [3]string // for a classic queue, a quorum queue and an exchange
	}{
		{"", "max-length", [3]string{"p", "p", "p"}},
		{warren.ApplyToExchanges, "max-length", [3]string{"", "", "p"}},
		{warren.ApplyToQueues, "max-length", [3]string{"p", "p", ""}},
		{warren.ApplyToClassicQueues, "max-length", [3]string{"p", "", ""}},
		{warren.ApplyToQuorumQueues, "max-length", [3]string{"", "p", ""}},
		{warren.ApplyToQueues, "delivery-limit", [3]string{"", "p", ""}},
	} {
		b, _, classic := channelAndQueue(t, nil)
		quorum := must(b.DeclareQueue("quorum", quorumWith(warren.QueueOptions{})))
		applyPolicy(t, b, warren.Policy{Name: "p", ApplyTo: c.target, Definition: warren.Table{c.key: 1}})
		assert.Equal(t, c.want, [3]string{classic.Info().Policy, quorum.Info().Policy, must(b.Exchange("amq.topic")).Info().Policy})
	}
}

func TestAPolicyGivesAnExchangeAnAlternate(t *testing.T) {
	b, _, q := channelAndQueue(t, nil)
	must(q.Bind(must(b.Exchange("amq.fanout")), "", nil))
	applyPolicy(t, b, warren.Policy{Name: "p", Pattern: "^x", Definition: warren.Table{"alternate-exchange": "amq.fanout"}})
	x := must(b.DeclareExchange("x", warren.Direct, nil))
	assert.Equal(t, []*warren.Queue{q}, x.Route("", nil))
	assert.Empty(t, must(b.DeclareExchange("x2", warren.Direct, &warren.ExchangeOptions{AlternateExchange: "own"})).Route("", nil))

	require.NoError(t, must(b.VirtualHost("/")).DeletePolicy("p"))
	assert.Empty(t, x.Route("", nil))
}

func TestAPolicyExpiresQueuesOnlyWhileItApplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _, spared := channelAndQueue(t, nil)
		must(b.DeclareQueue("doomed", nil))
		for _, pattern := range []string{"", "doomed"} {
			applyPolicy(t, b, warren.Policy{Name: "p", Pattern: pattern, Definition: warren.Table{"expires": 1000}})
		}
		time.Sleep(time.Minute)
		assert.Equal(t, []*warren.Queue{spared}, must(b.VirtualHost("/")).Queues())
	})
}

func TestABadPolicyLeavesTheOldOneInForce(t *testing.T) {
	b, _, _ := channelAndQueue(t, nil)
	good := warren.Table{"max-length": 1}
	applyPolicy(t, b, warren.Policy{Name: "p", Definition: good})
	for _, p := range []warren.Policy{
		{Definition: good},
		{Name: "p"},
		{Name: "p", Definition: good, Pattern: "("},
		{Name: "p", Definition: good, Pattern: strings.Repeat("a{1000}", 66)},
		{Name: "p", Definition: good, ApplyTo: "bindings"},
		{Name: "p", Definition: warren.Table{"max-age": "a week"}},
		{Name: "p", Definition: warren.Table{"delayed-retry-min": 1}},
		{Name: "p", Definition: warren.Table{"x-max-length": 1}},
		{Name: "p", Definition: warren.Table{"max-length": -1}},
		{Name: "p", Definition: warren.Table{"message-ttl": "1"}},
		{Name: "p", Definition: warren.Table{"dead-letter-exchange": "x"}, Operator: true},
	} {
		requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error { return must(b.VirtualHost("/")).SetPolicy(p) })
	}
}

func TestAmongManyPoliciesEachQueueAndExchangeHasTheBestThatMatches(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	v := must(newBroker(t).VirtualHost("/"))
	for range 1000 {
		name := fmt.Sprint("n", r.IntN(200))
		switch r.IntN(6) {
		case 0:
			must(v.DeclareExchange(name, warren.Direct, nil))
		case 1:
			must(v.DeclareQueue(name, nil))
		case 2:
			must(must(v.DeclareQueue(name, nil)).Delete(nil))
		case 3:
			_ = v.DeletePolicy(fmt.Sprint("p", r.IntN(50))) // which may not exist
		default:
			form := []string{"^%s$", "%s", "^(%s|n7)$", "%s|5$"}[r.IntN(4)]
			require.NoError(t, v.SetPolicy(warren.Policy{
				Name: fmt.Sprint("p", r.IntN(50)), Pattern: fmt.Sprintf(form, name), Priority: r.IntN(3), Definition: warren.Table{"max-length": 1},
			}))
		}
	}
	info := v.Info()
	best := func(name string) string {
		for _, p := range info.Policies { // which come best first
			if regexp.MustCompile(p.Pattern).MatchString(name) {
				return p.Name
			}
		}
		return ""
	}
	for _, q := range info.Queues {
		assert.Equal(t, best(q.Name), q.Policy, q.Name)
	}
	for _, x := range info.Exchanges {
		assert.Equal(t, best(x.Name), x.Policy, x.Name)
	}
}
