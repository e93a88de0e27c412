package warren

import (
	"cmp"
	"context"

	"github.com/warren/warren/internal/journal"
)

// outcome is what became of a publish. It is not to be reported until nothing is pending.
type outcome struct {
	err      error
	withheld <-chan struct{}  // or nil
	receipt  *journal.Receipt // or nil
}

func (o outcome) late() bool { return o.withheld != nil || o.receipt != nil }

func (o outcome) wait(ctx context.Context, b *Broker) error {
	if o.withheld != nil {
		select {
		case <-o.withheld:
		case <-b.done:
			return refusal(codeConnectionForced, ErrUnconfirmed, "the broker closed while it withheld the outcome of a publish").and(ErrClosed)
		case <-ctx.Done():
			return refusal(codeInternalError, ErrUnconfirmed, "the outcome of the publish is withheld: %v", ctx.Err()).and(ctx.Err())
		}
	}
	return cmp.Or(o.receipt.Wait(), o.err)
}

// pending returns something that the outcome still waits for, or nil.
func (o outcome) pending() <-chan struct{} {
	switch {
	case o.withheld != nil && !isClosed(o.withheld):
		return o.withheld
	case o.receipt != nil && !isClosed(o.receipt.Done()):
		return o.receipt.Done()
	}
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
