package dbtest

import (
	"context"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

func (w *world) tryOpen() error {
	events := bus.New()
	defer events.Shutdown(context.Background()) //nolint:errcheck // it has no events
	_, err := outbox.Open(w.Context(), w.db, w.Dialect, events, &w.options)
	return err
}

func TestThePrintedSchemaIsAllThatIsNeeded(t *testing.T) {
	onEach(t, func(w *world) {
		w.options.ManualSchema, w.options.Prefix = true, strings.Repeat("p", 40)
		assert.ErrorContains(w, w.tryOpen(), "run the SQL from Schema")
		script, err := outbox.Schema(w.Dialect, w.options.Prefix)
		require.NoError(w, err)
		for statement := range strings.SplitSeq(strings.TrimSuffix(script+script, ";\n"), ";") {
			exec(w.T, w.db, statement)
		}
		p := w.newProcess()
		got := p.collect("group")
		p.box.Start()
		p.publish(numbers, 1)
		w.expect(got, 1)
	})
}

func TestProcessesMayCreateTheTablesAtOnceAndRefuseNewerOnes(t *testing.T) {
	onEach(t, func(w *world) {
		require.NoError(w, w.db.Ping())
		var all sync.WaitGroup
		for range 6 {
			all.Go(func() { assert.NoError(w, w.tryOpen()) })
		}
		all.Wait()
		exec(w.T, w.db, "INSERT INTO outbox_version VALUES (2)")
		assert.ErrorContains(w, w.tryOpen(), "the tables have version 2")
	})
}

func TestWhatCannotWorkIsRefusedByOpen(t *testing.T) {
	for source, cause := range map[string]string{":memory:": "SetMaxOpenConns(1)", filepath.Join(t.TempDir(), "a.db"): "busy_timeout"} {
		d := database{outbox.SQLite, "sqlite", source}
		assert.ErrorContains(t, (&world{T: t, database: d, db: d.open(t)}).tryOpen(), cause)
	}
	p := newWorld(t, outbox.SQLite).newProcess()
	_, err := outbox.Open(t.Context(), p.db, p.Dialect, p.events, nil)
	assert.ErrorContains(t, err, "has an outbox already")
	p.options.Prefix = "a; DROP TABLE b"
	assert.ErrorIs(t, p.tryOpen(), bus.ErrInvalid)
}
