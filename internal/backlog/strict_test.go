package backlog

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/internal/property"
)

func TestStrictTellsAPriorityOfZeroFromNone(t *testing.T) {
	zero := property.List("").With(property.Priority, "\x00")
	assert.Equal(t, []int{0, 4, 31}, []int{Strict.laneOf(0, zero), Strict.laneOf(0, ""), Strict.laneOf(255, "")})
}
