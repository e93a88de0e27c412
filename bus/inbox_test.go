package bus_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCallsThatStartCloseTogetherEachEndAtTheirOwnDeadline(t *testing.T) {
	inVirtualTime(t, func(w *world) {
		b := w.open()
		_, err := double.Serve(b, func(ctx context.Context, _ int) (int, error) {
			<-ctx.Done()
			return 0, nil
		}, nil)
		require.NoError(w, err)
		var calls sync.WaitGroup
		for range 3 {
			calls.Go(func() {
				start := time.Now()
				_, err := double.Call(context.Background(), b, 1)
				assert.ErrorIs(w, err, context.DeadlineExceeded)
				assert.Equal(w, 30*time.Second, time.Since(start))
			})
			time.Sleep(time.Millisecond)
		}
		calls.Wait()
	})
}
