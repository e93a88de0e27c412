package bus_test

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/bus"
)

// The first release wrote this store. It published 1 and 2, and 3 with a delay of an
// hour, to four groups. One had no member, one parked the events, and two failed and
// were to try again in an hour: "retrying" with LetPass, and "ordered" without.
func TestAStoreOfTheFirstReleaseGivesUpEveryEvent(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/first-release")))
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2027, time.January, 2, 13, 30, 0, 0, time.UTC))) // within that hour
		w, _ := stored(t, dir)
		b := w.open()

		parked := w.parked(b, "parked")
		require.Equal(w, []string{"1", "2"}, bodies(parked))
		assert.Equal(w, "boom", parked[0].Error)
		assert.Equal(w, "number", parked[0].Key)
		assert.Equal(w, "id1", parked[0].ID)
		assert.Equal(w, map[string]string{"shop": "north"}, parked[0].Headers)
		assert.Equal(w, 1, parked[0].Attempt)
		_, err := b.Replay(w.Context(), "parked", nil)
		require.NoError(w, err)

		fresh := []string{"1/1", "2/1", "3/1"}
		for group, want := range map[string][]string{"waiting": fresh, "parked": fresh, "ordered": fresh, "retrying": {"1/2", "2/2", "3/1"}} {
			tries, h := failing(w, 0)
			w.subscribe(b, group, nil, h)
			assert.Equal(w, want, tries.take(3), group)
		}
		w.finish(b, bus.Remaining{})
	})
}
