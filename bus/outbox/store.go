package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
)

// store runs this package's SQL, which is written once for all dialects: with ?
// for arguments, and with words in braces for tables and for what differs.
type store struct {
	db       *sql.DB
	dialect  Dialect
	words    *strings.Replacer
	expanded sync.Map // of statements to their SQL
}

// validPrefix needs no quoting, and leaves room in PostgreSQL's 63 bytes.
var validPrefix = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

func newStore(db *sql.DB, dialect Dialect, prefix string) (*store, error) {
	prefix = cmp.Or(prefix, "outbox")
	if !validPrefix.MatchString(prefix) {
		return nil, invalid("a prefix has up to 40 of a-z, 0-9 and _, with no digit first, unlike %q", prefix)
	}
	if phrases[dialect] == nil {
		return nil, invalid("there is no dialect %q", dialect)
	}
	var pairs []string
	for word, phrase := range phrases[dialect] {
		pairs = append(pairs, "{"+word+"}", phrase)
	}
	for _, table := range tables {
		pairs = append(pairs, "{"+table+"}", prefix+"_"+table)
	}
	return &store{db: db, dialect: dialect, words: strings.NewReplacer(pairs...)}, nil
}

func (s *store) expand(statement string) string {
	statement = s.words.Replace(statement)
	for i := 1; s.dialect == PostgreSQL && strings.Contains(statement, "?"); i++ {
		statement = strings.Replace(statement, "?", "$"+strconv.Itoa(i), 1)
	}
	return statement
}

// sql is expand for a constant.
func (s *store) sql(statement string) string {
	text, known := s.expanded.Load(statement)
	if !known {
		text, _ = s.expanded.LoadOrStore(statement, s.expand(statement))
	}
	return text.(string)
}

// session is a *sql.DB or a *sql.Tx.
type session interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

// exec reports whether the statement has changed a row.
func (s *store) exec(ctx context.Context, in session, statement string, args ...any) (bool, error) {
	result, err := in.ExecContext(ctx, s.sql(statement), args...)
	if err != nil {
		return false, err
	}
	count, err := result.RowsAffected()
	return count > 0, err
}

// errEnough ends [store.each] without an error.
var errEnough = errors.New("enough rows")

// each calls scan for each row. That must not use the database, which may have
// only one connection.
func (s *store) each(ctx context.Context, in session, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := in.QueryContext(ctx, s.sql(query), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); errors.Is(err, errEnough) {
			return rows.Close()
		} else if err != nil {
			return err
		}
	}
	return rows.Err()
}

// withTurn runs f in a transaction, while no other runs here or in another
// process. All that copies rows from one table to the next does so, and therefore
// the copies are numbered in the order in which they become visible.
func (s *store) withTurn(ctx context.Context, f func(*sql.Tx) error) error {
	var options sql.TxOptions
	if s.dialect != SQLite {
		options.Isolation = sql.LevelReadCommitted // to see what the last turn did, and to lock no gaps
	}
	tx, err := s.db.BeginTx(ctx, &options)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // the first error is the one to report
	statement := `UPDATE {queues} SET lease = lease WHERE name = ''`
	if s.dialect == PostgreSQL { // so that a machine which vanishes does not keep its turn
		statement += ` AND set_config('idle_in_transaction_session_timeout', '30s', true) <> ''`
	}
	if _, err := s.exec(ctx, tx, statement); err != nil {
		return err
	}
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// from returns the clauses that choose those rows of a table. Their numbers, which
// ascend, are in the text. That spares limits on arguments, and drivers' caches of
// prepared statements.
func (s *store) from(table string, rows []int64) string {
	if s.dialect == MariaDB {
		// With IN it scans a small table, and so waits for every transaction that has published.
		return fmt.Sprintf(` FROM JSON_TABLE('[%s]', '$[*]' COLUMNS (wanted BIGINT PATH '$')) list STRAIGHT_JOIN %s FORCE INDEX (PRIMARY) ON seq = wanted`, commaList(rows), table)
	}
	const shortestRange = 16
	var conditions []string
	var single []int64
	for len(rows) > 0 {
		n := 1
		for n < len(rows) && rows[n] == rows[n-1]+1 {
			n++
		}
		if n < shortestRange {
			single = append(single, rows[:n]...)
		} else {
			conditions = append(conditions, fmt.Sprintf("seq BETWEEN %d AND %d", rows[0], rows[n-1]))
		}
		rows = rows[n:]
	}
	if len(single) > 0 {
		conditions = append(conditions, "seq IN ("+commaList(single)+")")
	}
	return " FROM " + table + " WHERE " + strings.Join(conditions, " OR ")
}

func commaList(numbers []int64) string {
	var list []byte
	for _, n := range numbers {
		list = strconv.AppendInt(append(list, ','), n, 10)
	}
	return string(list[1:])
}

// deleteRows does nothing if there are none.
func (s *store) deleteRows(ctx context.Context, in session, table string, rows []int64) error {
	if len(rows) == 0 {
		return nil
	}
	verb := "DELETE"
	if s.dialect == MariaDB {
		verb += " " + table
	}
	_, err := in.ExecContext(ctx, s.expand(verb+s.from(table, rows)))
	return err
}

// nanoseconds is t as it is stored: between 1970 and 2262.
func nanoseconds(t time.Time) int64 {
	switch {
	case t.Before(time.Unix(0, 0)):
		return 0
	case t.After(time.Unix(0, math.MaxInt64)):
		return math.MaxInt64
	}
	return t.UnixNano()
}
