package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// httpWorkloads use the management API. The lists come last of all that RabbitMQ
// runs, since their queues stay there: it takes a minute to declare them.
func httpWorkloads() []workload {
	moving := func(name string, of phase, messages, size, each int) workload {
		return besideRabbit("http: "+name, perMessage, 2, func(p process) float64 { return of(publishAndGet(p, messages, size, each)) }, nil)
	}
	listing := func(name string, target float64, path string, items int) workload {
		return besideRabbit("http: "+name, "ns", target, func(p process) float64 { return list(p, path, items) }, nil)
	}
	return []workload{
		moving("publish", publishing, 500, 50, 100),
		moving("publish 300 KB bodies", publishing, 30, 300_000, 30),
		moving("get, one at a time", replaying, 300, 50, 1),
		moving("get, 100 at a time", replaying, 500, 1000, 100),
		moving("get 300 KB bodies", replaying, 30, 300_000, 1),
		listing("list 10,000 queues", 10, "/api/queues", listedQueues),
		listing("list two columns of 10,000 queues", 2, "/api/queues?columns=name,messages", listedQueues),
		listing("list a page of 10,000 queues, sorted by a rate", 2, "/api/queues?page=1&page_size=100&sort=message_stats.publish_details.rate", 100),
		listing("list 10,000 bindings", 2, "/api/bindings", listedQueues),
	}
}

func publishAndGet(p process, messages, size, each int) (publish, get float64) {
	_, cleanUp := declare(p.dial(), "work")
	defer cleanUp()
	payload := strings.Repeat("x", size)
	message := fmt.Sprintf(`{"routing_key":"work","properties":{},"payload":%q,"payload_encoding":"string"}`, payload)
	publish = perCall(messages, func(int) { request(http.MethodPost, p.http+"/api/exchanges/%2F/amq.default/publish", message) })

	answers, wanted := make([][]byte, messages/each), fmt.Sprintf(`{"count":%d,"ackmode":"ack_requeue_false","encoding":"auto"}`, each)
	get = perCall(len(answers), func(i int) { answers[i] = request(http.MethodPost, p.http+"/api/queues/%2F/work/get", wanted) })
	for _, answer := range answers {
		var got []struct{ Payload string }
		check(json.Unmarshal(answer, &got))
		if len(got) != each || got[0].Payload != payload {
			panic("a get returned the wrong messages")
		}
	}
	return publish, get / float64(each)
}

const listedQueues = 10_000

// list times one request, and never the first after the queues were declared.
func list(p process, path string, items int) float64 {
	var all struct {
		Count int `json:"total_count"`
	}
	check(json.Unmarshal(request(http.MethodGet, p.http+"/api/queues?page=1&page_size=1&disable_stats=true", ""), &all))
	if all.Count < listedQueues {
		declareListed(p.dial())
		request(http.MethodGet, p.http+path, "")
	}
	var answer []byte
	elapsed := perCall(1, func(int) { answer = request(http.MethodGet, p.http+path, "") })
	var page struct{ Items []struct{} }
	if strings.Contains(path, "page=") {
		check(json.Unmarshal(answer, &page))
	} else {
		check(json.Unmarshal(answer, &page.Items))
	}
	if len(page.Items) != items {
		panic(fmt.Sprintf("%s listed %d items", path, len(page.Items)))
	}
	return elapsed
}

func declareListed(c *amqp.Connection) {
	defer c.Close()
	ch := must(c.Channel())
	for i := range listedQueues {
		must(ch.QueueDeclare(fmt.Sprint("queue", i), true, false, false, false, nil))
	}
}
