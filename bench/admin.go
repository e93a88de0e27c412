package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
)

func adminWorkloads() []workload {
	watched := func(name string, target float64, watch func(ctx context.Context, url string)) workload {
		return workload{"admin: throughput with " + name, perMessage, []contender{
			{"Warren", 0, func() float64 { return watchedFlow(watch) }},
			{"nobody looking", target, func() float64 { return watchedFlow(func(context.Context, string) {}) }},
		}}
	}
	return []workload{
		watched("the page open and a scrape each second", 0.9, func(ctx context.Context, url string) {
			for ; ctx.Err() == nil; time.Sleep(time.Second) {
				for _, path := range []string{"/metrics", "/api/warren/session", "/api/warren/summary/%2F", "/api/queues/%2F?page=1&page_size=6&sort=messages"} {
					request(http.MethodGet, url+path, "")
				}
			}
		}),
		watched("the live tail open", 0.9, func(ctx context.Context, url string) {
			if !bytes.Contains(readTail(ctx, url, ""), []byte(`"acked"`)) {
				panic("the tail showed nothing")
			}
		}),
		watched("a live tail whose filter matches nothing", 0, func(ctx context.Context, url string) {
			if !bytes.Contains(readTail(ctx, url, "needle"), []byte(`"lines":[]`)) {
				panic("the tail did not start")
			}
		}),
	}
}

func readTail(ctx context.Context, url, filter string) []byte {
	response := must(http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, url+"/api/warren/tail/%2F?filter="+filter, nil))))
	defer response.Body.Close()
	tail, _ := io.ReadAll(response.Body) // until the context ends
	return tail
}

func watchedFlow(watch func(ctx context.Context, url string)) float64 {
	f, r := newFlow(1e7, 1, 1), newRig()
	defer r.close(f)
	server := httptest.NewServer(admin.New(r.Broker, &admin.Options{GuardedByApplication: true}))
	defer server.Close()
	q := must(r.DeclareQueue("work", nil))
	r.consume(q, f, warren.ConsumeOptions{})
	ctx, stop := context.WithCancel(background)
	var watcher sync.WaitGroup
	watcher.Go(func() { watch(ctx, server.URL) })
	defer watcher.Wait()
	defer stop()
	return f.runShared(func(_ int, body []byte) { check(q.Publish(background, warren.Message{Body: body})) })
}

func request(method, url, body string) []byte {
	r := must(http.NewRequest(method, url, strings.NewReader(body)))
	r.Header.Set("Content-Type", "application/json")
	response := must(http.DefaultClient.Do(r))
	defer response.Body.Close()
	answer := must(io.ReadAll(response.Body))
	if response.StatusCode >= 300 {
		panic(fmt.Sprintf("%s %s: %s %s", method, url, response.Status, answer))
	}
	return answer
}
