package backoff

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSectionsShortAndLongExcludeEachOther(t *testing.T) {
	var mu Mutex
	var all sync.WaitGroup
	count := 0
	for range 8 {
		all.Go(func() {
			for i := range 1000 {
				mu.Lock()
				before := count
				if i%100 == 0 {
					runtime.Gosched()
				}
				count = before + 1
				mu.Unlock()
			}
		})
	}
	all.Wait()
	assert.Equal(t, 8000, count)
}
