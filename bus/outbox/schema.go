package outbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/warren/warren/bus"
)

// schemaVersion is that of the tables which this release reads and writes.
const schemaVersion = 1

var tables = []string{"events", "scheduled", "periodic", "queues", "topics", "deliveries", "inbox", "version"}

// eventColumns are in each table that holds events.
const (
	eventColumns     = "topic, event_id, content_type, headers, body, published_at"
	eventDefinitions = `
  topic {name} NOT NULL,
  event_id {name} NOT NULL,
  content_type {text} NOT NULL,
  headers {text} NOT NULL,
  body {bytes},
  published_at BIGINT NOT NULL`
)

// schema can be run again after it was cut short, and sets the version last.
// Times are nanoseconds since 1970.
var schema = []string{
	`CREATE TABLE IF NOT EXISTS {events} (
  seq {serial key},` + eventDefinitions + `
){engine}`,

	`CREATE TABLE IF NOT EXISTS {scheduled} (
  name {name} NOT NULL PRIMARY KEY,` + eventDefinitions + `
){engine}`,
	`CREATE INDEX IF NOT EXISTS {scheduled}_due ON {scheduled} (published_at)`,

	`CREATE TABLE IF NOT EXISTS {periodic} (
  topic {name} NOT NULL PRIMARY KEY,
  last_at BIGINT NOT NULL
){engine}`,

	`CREATE TABLE IF NOT EXISTS {queues} (
  id {serial key},
  name {name} NOT NULL UNIQUE,
  holder {name} NOT NULL DEFAULT '',
  renewals BIGINT NOT NULL DEFAULT 0,
  lease BIGINT NOT NULL DEFAULT 0
){engine}`,
	`{insert new} INTO {queues} (name) VALUES (''){if new}`,

	`CREATE TABLE IF NOT EXISTS {topics} (
  queue_id BIGINT NOT NULL,
  pattern {name} NOT NULL,
  PRIMARY KEY (queue_id, pattern)
){engine}`,

	`CREATE TABLE IF NOT EXISTS {deliveries} (
  seq {serial key},
  queue_id BIGINT NOT NULL,` + eventDefinitions + `,
  parked_at BIGINT NOT NULL DEFAULT 0,
  attempts BIGINT NOT NULL DEFAULT 0,
  failure {bytes}
){engine}`,
	`CREATE INDEX IF NOT EXISTS {deliveries}_queue ON {deliveries} (queue_id, seq)`,

	`CREATE TABLE IF NOT EXISTS {inbox} (
  group_name {key} NOT NULL,
  topic {key} NOT NULL,
  event_id {key} NOT NULL,
  handled_at BIGINT NOT NULL,
  PRIMARY KEY (group_name, topic, event_id)
){engine}`,
	`CREATE INDEX IF NOT EXISTS {inbox}_age ON {inbox} (handled_at)`,

	`CREATE TABLE IF NOT EXISTS {version} (
  version BIGINT NOT NULL PRIMARY KEY
){engine}`,
	`{insert new} INTO {version} (version) VALUES (1){if new}`,
}

// Schema returns the SQL that [Open] would run, for a migration tool. The prefix
// is that of [Options], and may be empty. Running it twice does no harm.
func Schema(dialect Dialect, prefix string) (string, error) {
	s, err := newStore(nil, dialect, prefix)
	if err != nil {
		return "", err
	}
	return s.expand(strings.Join(schema, ";\n\n") + ";\n"), nil
}

// prepare makes sure that the database can be used. If the tables are there it
// changes nothing, and so needs no right to.
func (s *store) prepare(ctx context.Context, create bool) error {
	if err := s.db.PingContext(ctx); err != nil {
		return fmt.Errorf("cannot reach the database: %w", err)
	}
	if s.dialect == SQLite {
		if err := s.checkSQLite(ctx); err != nil {
			return err
		}
	}
	var version int64
	err := s.db.QueryRowContext(ctx, s.sql(`SELECT COALESCE(MAX(version), 0) FROM {version}`)).Scan(&version)
	switch {
	case version == schemaVersion:
		return nil
	case version > schemaVersion:
		return fmt.Errorf("the tables have version %d, and this release knows only up to %d", version, schemaVersion)
	case !create && err != nil:
		return fmt.Errorf("cannot read the tables' version; with ManualSchema, run the SQL from Schema first: %w", err)
	case !create:
		return fmt.Errorf("the tables have version %d; with ManualSchema, run the SQL from Schema to get %d", version, schemaVersion)
	}
	for _, statement := range schema {
		// IF NOT EXISTS can still fail while another process creates the same thing.
		for range 3 {
			if _, err = s.exec(ctx, s.db, statement); err == nil {
				break
			}
		}
		if err != nil {
			return fmt.Errorf("cannot create the tables as for %s: %w", s.dialect, err)
		}
	}
	return nil
}

// checkSQLite refuses the settings with which the relay would make the
// application's own statements fail, or would not see its tables.
func (s *store) checkSQLite(ctx context.Context) error {
	if s.db.Stats().MaxOpenConnections == 1 {
		return nil
	}
	var timeout int
	var file string
	err := s.db.QueryRowContext(ctx, `SELECT timeout, file FROM pragma_busy_timeout, pragma_database_list WHERE name = 'main'`).Scan(&timeout, &file)
	switch {
	case err != nil:
		return fmt.Errorf("cannot read SQLite's settings: %w", err)
	case file == "":
		return fmt.Errorf("%w: an SQLite database in memory needs SetMaxOpenConns(1)", bus.ErrInvalid)
	case timeout == 0:
		return fmt.Errorf("%w: SQLite needs a busy_timeout, or SetMaxOpenConns(1), since the relay writes too; "+
			"add ?_pragma=busy_timeout(10000) to the file's name for modernc.org/sqlite, or ?_busy_timeout=10000 for mattn/go-sqlite3", bus.ErrInvalid)
	}
	return nil
}
