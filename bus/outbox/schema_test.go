package outbox_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
	"github.com/warren/warren/bus/outbox"
)

// The tests that need a database are in the module dbtest.

func TestOnlyPlainNamesGoIntoSQL(t *testing.T) {
	for _, prefix := range []string{"a b", "a;", `a"`, "a.b", "A", "1a", "é", "a\n", "{events}", "a?", strings.Repeat("a", 41)} {
		_, err := outbox.Schema(outbox.PostgreSQL, prefix)
		assert.ErrorIs(t, err, bus.ErrInvalid, prefix)
	}
	_, err := outbox.Schema("Oracle", "")
	assert.ErrorContains(t, err, `no dialect "Oracle"`)

	for _, dialect := range []outbox.Dialect{outbox.PostgreSQL, outbox.MariaDB, outbox.SQLite} {
		script, err := outbox.Schema(dialect, "shop_2")
		require.NoError(t, err)
		assert.Contains(t, script, "CREATE TABLE IF NOT EXISTS shop_2_events (")
		assert.NotContains(t, script, "{")
	}
}
