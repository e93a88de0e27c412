package boltstore_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren"
	"github.com/warren/warren/boltstore"
)

// filled returns a closed store with messages in its queue "q", and a checkpoint of many pages.
func filled(t *testing.T) (dir string, file []byte, want []string) {
	dir = t.TempDir()
	b := open(t, dir)
	must(b.DeclareQueue("q", durable))
	publishAll(t, b, "q", 300, func(i int) string { return fmt.Sprintf("message %d %*d", i, i, 0) })
	must(b.DeclareVirtualHost("/", &warren.VirtualHostOptions{Description: strings.Repeat("a description", 3000)}))
	want = bodies(b, "q")
	require.NoError(t, b.Close())
	return dir, must(os.ReadFile(fileIn(dir))), want
}

func requireRefusedUntouched(t *testing.T, dir string, file []byte, want error) {
	t.Helper()
	require.NoError(t, os.WriteFile(fileIn(dir), file, 0o600))
	for range 2 { // the first try holds no lock afterwards
		_, err := boltstore.Open(dir)
		require.ErrorIs(t, err, want)
		require.ErrorContains(t, err, fileIn(dir))
	}
	require.True(t, bytes.Equal(file, must(os.ReadFile(fileIn(dir)))), "the file was changed")
}

func TestADamagedFileIsRefusedAndLeftAsItWas(t *testing.T) {
	dir, file, _ := filled(t)
	page := os.Getpagesize()
	zeroed := func(from, to int) []byte { return slices.Concat(file[:from], make([]byte, to-from), file[to:]) }
	for name, damaged := range map[string][]byte{
		"empty":            {},
		"text":             []byte("not a database\n"),
		"long text":        bytes.Repeat([]byte("not a database\n"), 10_000),
		"cut short":        file[:6*page],
		"first root gone":  zeroed(0, page),
		"second root gone": zeroed(page, 2*page),
		"contents gone":    zeroed(2*page, len(file)),
		"a record changed": bytes.ReplaceAll(file, []byte("a description"), []byte("a descriptior")),
	} {
		t.Run(name, func(t *testing.T) { requireRefusedUntouched(t, dir, damaged, boltstore.ErrDamaged) })
	}
}

func TestRandomDamageIsFoundOrHarmless(t *testing.T) {
	original, file, want := filled(t)
	random, page, found := rand.New(rand.NewPCG(1, 2)), os.Getpagesize(), 0
	for round := range *damageRounds {
		at := random.IntN(len(file))
		if round%4 > 0 { // where bbolt keeps its own structure
			at = at/page*page + random.IntN(1<<random.IntN(9))
		}
		dir, damaged := copyOf(t, original), slices.Clone(file)
		damaged[at] ^= 1 << random.IntN(8)
		require.NoError(t, os.WriteFile(fileIn(dir), damaged, 0o600))
		if b, err := tryOpen(dir); err != nil {
			found++
			requireRefusedUntouched(t, dir, damaged, boltstore.ErrDamaged)
		} else {
			require.Equal(t, want, bodies(b, "q"), "byte %d", at)
			require.Len(t, want, must(must(b.Queue("q")).Purge()), "byte %d", at)
			require.NoError(t, b.Close(), "byte %d", at)
		}
	}
	assert.Positive(t, found)
}

func TestANewerFormatAndAnotherProgramsDatabaseAreRefused(t *testing.T) {
	edit := func(change func(*bolt.Tx) error) (dir string, file []byte) {
		dir, _, _ = filled(t)
		db := must(bolt.Open(fileIn(dir), 0o600, nil))
		require.NoError(t, db.Update(change))
		require.NoError(t, db.Close())
		return dir, must(os.ReadFile(fileIn(dir)))
	}
	dir, file := edit(func(tx *bolt.Tx) error {
		sum := crc32.Checksum([]byte("version\x00\x00\x00\x03"), crc32.MakeTable(crc32.Castagnoli))
		return tx.Bucket([]byte("format")).Put([]byte("version"), binary.BigEndian.AppendUint32([]byte{0, 0, 0, 3}, sum))
	})
	requireRefusedUntouched(t, dir, file, boltstore.ErrNewerFormat)

	dir, file = edit(func(tx *bolt.Tx) error { return tx.DeleteBucket([]byte("format")) })
	requireRefusedUntouched(t, dir, file, boltstore.ErrDamaged)
}
