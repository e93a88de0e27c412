package admin_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
	"github.com/warren/warren/bus"
)

func Example() {
	b := warren.New()
	defer b.Close()
	password := "read this from your configuration"

	err := b.SetUser(warren.User{Name: "ops", Password: password, Tags: []string{warren.Administrator}})
	if err != nil {
		log.Fatal(err)
	}
	err = b.SetPermissions(warren.Permissions{User: "ops", VirtualHost: "/", Configure: ".*", Write: ".*", Read: ".*"})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/broker/", http.StripPrefix("/broker", admin.New(b, nil)))

	r := httptest.NewRequest("GET", "/broker/api/whoami", nil)
	fmt.Print(answer(mux, r))
	r.SetBasicAuth("ops", password)
	fmt.Print(answer(mux, r))
	// Output:
	// {"error":"not_authorized","reason":"Not_Authorized"}
	// {"name":"ops","tags":["administrator"]}
}

func ExampleOptions_guardedByApplication() {
	b := warren.New()
	defer b.Close()
	isOperator := func(r *http.Request) bool { return r.Header.Get("Authorization") == "Bearer an operator's token" }
	mux := http.NewServeMux()

	inside := http.StripPrefix("/broker", admin.New(b, &admin.Options{GuardedByApplication: true}))
	mux.HandleFunc("/broker/", func(w http.ResponseWriter, r *http.Request) {
		if !isOperator(r) {
			http.Error(w, "operators only", http.StatusForbidden)
			return
		}
		inside.ServeHTTP(w, r)
	})

	r := httptest.NewRequest("GET", "/broker/api/health/checks/alarms", nil)
	fmt.Print(answer(mux, r))
	r.Header.Set("Authorization", "Bearer an operator's token")
	fmt.Print(answer(mux, r))
	// Output:
	// operators only
	// {"status":"ok"}
}

// On a developer's machine, the login is guest, with the password guest.
func Example_bus() {
	events, mux := bus.New(), http.NewServeMux()
	defer events.Shutdown(context.Background())
	if err := events.DeclareGroup(context.Background(), "billing", "order.paid"); err != nil {
		log.Fatal(err)
	}

	page := admin.New(events.Broker(), &admin.Options{Bus: events, LocalGuest: true})
	mux.Handle("/warren/", http.StripPrefix("/warren", page))

	r := httptest.NewRequest("GET", "http://localhost/warren/api/warren/bus/groups", nil)
	r.RemoteAddr = "127.0.0.1:50000"
	r.SetBasicAuth("guest", "guest")
	fmt.Print(answer(mux, r))
	// Output:
	// [{"name":"billing","topics":["order.paid"],"members":0,"waiting":0,"set_aside":0,"parked":0,"oldest_seconds":0,"retries":0}]
}

// The handler needs no server to draw a topology.
func Example_mermaid() {
	b := warren.New()
	defer b.Close()
	orders := must(b.DeclareExchange("orders", warren.Direct, nil))
	must(must(b.DeclareQueue("billing", nil)).Bind(orders, "paid", nil))

	handler := admin.New(b, &admin.Options{GuardedByApplication: true})
	fmt.Print(answer(handler, httptest.NewRequest("GET", "/api/warren/topology/%2F/mermaid", nil)))
	// Output:
	// flowchart LR
	//   n0{{"orders (direct)"}}
	//   n1["billing"]
	//   n0 -->|"paid"| n1
}

func answer(handler http.Handler, r *http.Request) string {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, r)
	return w.Body.String()
}
