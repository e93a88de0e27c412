package warrentest_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

func TestTheReleaseHoldsWhateverTheOrderOfTheOptions(t *testing.T) {
	s := warrentest.New(t, warrentest.WithRelease("4.3"), warrentest.WithBrokerOptions(warren.Options{MaxBodySize: 9}))
	assert.Equal(t, "4.3.5", s.Connect().Properties["version"])
}
