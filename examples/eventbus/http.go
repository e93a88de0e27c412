package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log"
	"net/http"
)

// refusal is an error that is the customer's to mend.
type refusal string

func (r refusal) Error() string { return string(r) }

func (s *shop) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /orders", endpoint(s.db, s.place))
	mux.Handle("POST /payments", endpoint(s.db, s.pay))
	return mux
}

// endpoint gives each request's body to do, in a transaction.
func endpoint[T any](db *sql.DB, do func(context.Context, *sql.Tx, T) error) http.HandlerFunc {
	serve := func(w http.ResponseWriter, r *http.Request) error {
		var body T
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&body); err != nil {
			return refusal(err.Error())
		}
		tx, err := db.BeginTx(r.Context(), nil)
		if err != nil {
			return err
		}
		if err := do(r.Context(), tx, body); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		return tx.Commit()
	}
	return func(w http.ResponseWriter, r *http.Request) {
		var refused refusal
		switch err := serve(w, r); {
		case err == nil:
			w.WriteHeader(http.StatusAccepted)
		case errors.As(err, &refused):
			http.Error(w, refused.Error(), http.StatusBadRequest)
		default:
			log.Print(err)
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		}
	}
}
