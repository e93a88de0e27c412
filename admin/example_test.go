package admin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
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
