package dbtest

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

func TestEventsThatShareAStoresWritesKeepTheirOrderAtAFullQueue(t *testing.T) {
	const events = 300
	w := newWorld(t, outbox.SQLite)
	useStore(w)
	p := w.newProcess()
	host, err := p.events.Broker().VirtualHost(warren.DefaultVirtualHost)
	require.NoError(w, err)
	limit := warren.Table{"max-length": 50, "overflow": "reject-publish"}
	require.NoError(w, host.SetPolicy(warren.Policy{Name: "short", Pattern: `^bus\.group\.`, Definition: limit}))
	require.NoError(w, p.events.DeclareGroup(w.Context(), "group", string(numbers), string(others)))
	w.commit(func(tx *sql.Tx) (err error) {
		for n := range events {
			err = errors.Join(err, outbox.Publish(w.Context(), p.box, tx, []bus.Topic[int]{numbers, others}[n%2], n))
		}
		return err
	})
	var got list[int]
	s, err := p.events.Subscribe("group", nil, numbers.Handler(got.handle), others.Handler(got.handle))
	require.NoError(w, err)
	s.Pause()
	p.box.Start()
	w.await("a refusal", func() bool { return w.logged("cannot publish the event") })
	s.Resume()
	w.expect(&got, upTo(events)...)
	p.awaitNoRows()
}
