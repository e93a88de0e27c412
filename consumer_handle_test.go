package warren_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestHandleSettlesByTheHandlersResult(t *testing.T) {
	var log bytes.Buffer
	inVirtualTime(t, warren.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, w workbench) {
		work, dead := w.withDeadLetters(warren.QueueOptions{})
		publish(t, work, "good", "error", "panic", "acks, then fails", "rejects", "last", "unseen")
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		err := work.Handle(ctx, func(_ context.Context, d warren.Delivery) error {
			switch d.BodyString() {
			case "error":
				return errors.New("card declined")
			case "panic":
				panic("out of carrots")
			case "acks, then fails":
				return errors.Join(d.Ack(), errors.New("too late"))
			case "rejects":
				return d.Reject()
			case "last":
				cancel()
			}
			return nil
		}, nil)
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []string{"error", "panic", "rejects"}, takeAll(t, dead))
		assert.Equal(t, []string{"unseen"}, takeAll(t, work))
		assert.Zero(t, work.Stats().Consumers)
		assert.Contains(t, log.String(), "card declined")
		assert.Contains(t, log.String(), "out of carrots")
	})
}

func TestAnInterruptedHandlersMessageIsRequeued(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		q := w.queue("q")
		publish(t, q, "slow")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := q.Handle(ctx, func(ctx context.Context, _ warren.Delivery) error {
			<-ctx.Done()
			return ctx.Err()
		}, nil)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, get(t, q).Redelivered())
	})
}

func TestAHandlerMayCallBackIntoTheBroker(t *testing.T) {
	inVirtualTime(t, warren.Options{}, func(t *testing.T, w workbench) {
		q := w.queue("q")
		publish(t, q, "first")
		err := q.Handle(t.Context(), func(ctx context.Context, d warren.Delivery) error {
			if d.BodyString() == "second" {
				return w.Close()
			}
			x := w.exchange("x", warren.Fanout)
			w.bound("q", x, "")
			return x.Publish(ctx, "", text("second"))
		}, nil)
		assert.ErrorIs(t, err, warren.ErrClosed)
	})
}
