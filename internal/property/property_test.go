package property_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/property"
)

// sample has a property of each layout.
const sample property.List = "\xa8\x40" + "\x01t" + "\x00\x00\x00\x03\x01kV" + "\x07" + "12345678"

func TestAListHasFlagsAndThenValuesInOrder(t *testing.T) {
	list := property.List("").With(property.Timestamp, "12345678").With(property.ContentType, "old").
		With(property.Priority, "\x07").With(property.Headers, "\x01kV").With(property.ContentType, "t")
	assert.Equal(t, sample, list)
	assert.NoError(t, list.Check())
	assert.Equal(t, field.Table("\x01kV"), list.Headers())

	_, found := list.Without(property.Priority).Get(property.Priority)
	assert.False(t, found)
	timestamp, _ := list.Without(property.Priority).Get(property.Timestamp)
	assert.Equal(t, "12345678", timestamp)
}

func TestMalformedListsFailTheCheck(t *testing.T) {
	malformed := []property.List{sample + "x", "\x00\x01", "\x00\x02", "\x20\x00\x00\x00\x00\x03\x01k?"}
	for end := 1; end < len(sample); end++ {
		malformed = append(malformed, sample[:end])
	}
	for _, list := range malformed {
		assert.Error(t, list.Check(), "%q", list)
	}
}

func FuzzCheckedListsAreRebuiltExactly(f *testing.F) {
	f.Add(string(sample))
	f.Add("\x00\x04\x01c")
	f.Fuzz(func(t *testing.T, wire string) {
		list := property.List(wire)
		if list.Check() != nil {
			return
		}
		for id, value := range list.All() {
			require.NoError(t, list.Without(id).Check())
			require.Equal(t, list, list.Without(id).With(id, value))
		}
	})
}
