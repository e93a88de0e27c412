package warren

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFailuresStayExactWhenTheRequeueCountIsFull(t *testing.T) {
	after := func(failures, others int) [2]uint32 {
		c := requeueCount(0)
		for i := range max(failures, others) {
			if i < others {
				c = c.add(false)
			}
			if i < failures {
				c = c.add(true)
			}
		}
		failed, rest := c.parts()
		return [2]uint32{failed, rest}
	}
	assert.Equal(t, [2]uint32{32767, 65535}, after(32767, 70_000))
	assert.Equal(t, [2]uint32{70_000, 0}, after(70_000, 70_000))
	assert.Equal(t, requeueCount(1<<31-1), requeueCount(1<<31-1).add(true))
}
