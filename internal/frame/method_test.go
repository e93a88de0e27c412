package frame_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/internal/frame"
)

func TestMethodsGoByTheirNamesInTheSpecification(t *testing.T) {
	assert.Equal(t, "queue.declare-ok", frame.Method(50<<16|11).String())
	assert.Equal(t, "{50,12}", frame.Method(50<<16|12).String())
	assert.True(t, frame.IsMethod("basic.recover-async"))
	assert.False(t, frame.IsMethod("basic.recover_async"))
}
