package main

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"strings"

	"github.com/nats-io/nats-server/v2/server/gsl"

	"github.com/warren/warren"
)

// wildcards are 10,000 patterns, and 100,000 five-word keys that match one to
// three of them each.
type wildcards struct {
	patterns, subjects []string // the same, for AMQP and for NATS
	keys               []string
	matches            []int
}

func newWildcards() (w wildcards) {
	known := map[string]bool{}
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(100_000) {
		region, tenant, kind, action, version := i%10, i/10%50, i/500%10, i/5000%4, i/20000
		patterns := []string{fmt.Sprintf("region%d.tenant%d.kind%d.*.*", region, tenant, kind)}
		if (tenant+action+4*version)%20 < 9 {
			patterns = append(patterns, fmt.Sprintf("region%d.tenant%d.*.action%d.v%d", region, tenant, action, version))
		}
		if (tenant+kind)%4 == action {
			patterns = append(patterns, fmt.Sprintf("*.tenant%d.kind%d.action%d.#", tenant, kind, action))
		}
		w.keys = append(w.keys, fmt.Sprintf("region%d.tenant%d.kind%d.action%d.v%d", region, tenant, kind, action, version))
		w.matches = append(w.matches, len(patterns))
		for _, pattern := range patterns {
			if !known[pattern] {
				known[pattern] = true
				w.patterns, w.subjects = append(w.patterns, pattern), append(w.subjects, strings.Replace(pattern, "#", ">", 1))
			}
		}
	}
	if len(w.patterns) != 10_000 {
		panic(fmt.Sprint(len(w.patterns), " patterns"))
	}
	return w
}

func wildcardWorkloads() []workload {
	// Made for each run: kept, they would slow the collector in all the others.
	with := func(run func(wildcards) float64) func() float64 {
		return func() float64 { return run(newWildcards()) }
	}
	routing := func(name string, keys int) workload {
		return workload{"broker: Route on 10,000 wildcard bindings, " + name, "ns per key", []contender{
			{"Warren", 0, with(func(w wildcards) float64 { return w.timeMatching(keys, w.warrenMatcher()) })},
			{"nats-server's gsl", 2, with(func(w wildcards) float64 { return w.timeMatching(keys, w.gslMatcher()) })},
		}}
	}
	return []workload{
		{"broker: 10,000 wildcard bindings, each with its queue and consumer", perMessage, []contender{
			{"Warren", 0, with(func(w wildcards) float64 { return exchangeFlow(w.flow(), warren.Topic, w.patterns, w.key) })},
			{"core NATS", 2, with(func(w wildcards) float64 { return natsFlow(w.flow(), w.subjects, "", w.key) })},
		}},
		routing("100 hot keys", 100),
		routing("all 100,000 keys", 100_000),
	}
}

func (w wildcards) key(i int) string { return w.keys[i%len(w.keys)] }

func (w wildcards) flow() *flow {
	f := newFlow(5e5, 1, 1)
	f.matches = func(i int) int { return w.matches[i%len(w.keys)] }
	return f
}

func (w wildcards) timeMatching(keys int, match func(key string) int) float64 {
	return perCall(2e6, func(i int) {
		if i %= keys; match(w.keys[i]) != w.matches[i] {
			panic("wrong matches for " + w.keys[i])
		}
	})
}

func (w wildcards) warrenMatcher() func(string) int {
	b := warren.New()
	x := must(b.Exchange("amq.topic"))
	for _, pattern := range w.patterns {
		must(must(b.DeclareQueue("", nil)).Bind(x, pattern, nil))
	}
	return func(key string) int { return len(x.Route(key, nil)) }
}

func (w wildcards) gslMatcher() func(string) int {
	list := gsl.NewSublist[int]()
	for i, subject := range w.subjects {
		check(list.Insert(subject, i))
	}
	return func(key string) (matches int) {
		list.Match(key, func(int) { matches++ })
		return matches
	}
}

// bindWhileHashing routes a message after each bind and each unbind.
func bindWhileHashing(b *warren.Broker, n int) float64 {
	x, queues, bindings := must(b.DeclareExchange("shards", warren.ConsistentHash, nil)), declareMany(b, n), make([]*warren.Binding, n)
	return perCall(n, func(i int) {
		bindings[i] = must(queues[i].Bind(x, "1", nil))
		x.Route("key", nil)
	}) + perCall(n, func(i int) {
		check(bindings[i].Unbind())
		x.Route("key", nil)
	})
}

// declareBesideOthers keeps one queue fewer than a power of two, which is where a
// hash table has least room.
func declareBesideOthers(b *warren.Broker, n int) float64 {
	declareMany(b, 1<<bits.Len(uint(n))-1)
	return perCall(2e4, func(int) { must(must(b.DeclareQueue("", nil)).Delete(nil)) })
}
