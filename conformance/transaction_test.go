package conformance

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTransactionPublishesOnlyAtCommit(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, tx := c.queue(nil), c.another()
		c.ok(tx.Tx())
		for _, round := range []struct {
			end  func() error
			left string
		}{{tx.TxCommit, "a"}, {tx.TxRollback, ""}, {tx.TxCommit, "a"}, {tx.Close, ""}} {
			c.ok(tx.Publish("", q, false, false, text("a")))
			tx.holds(q, "")
			c.ok(round.end())
			c.holds(q, round.left)
		}
	})
}

func TestRollbackLeavesDeliveriesUnacked(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q, tx := c.filled(nil, "a b"), c.another()
		c.ok(tx.Tx())
		all := tx.holds(q, "a b")
		c.ok(all[1].Ack(true))
		c.ok(tx.TxRollback())
		c.holds(q, "")
		c.ok(all[0].Ack(false))
		c.ok(tx.TxCommit())
		c.ok(tx.Close())
		c.holds(q, "b*")
	})
}

func TestChannelHasOneMode(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		c.refuses(406, "cannot switch from confirm to tx mode", func(c *client) error { c.ok(c.Confirm(false)); return c.Tx() })
		c.refuses(406, "cannot switch from tx to confirm mode", func(c *client) error { c.ok(c.Tx()); return c.Confirm(false) })
		c.refuses(406, "channel is not transactional", (*client).TxCommit)
		c.refuses(406, "channel is not transactional", (*client).TxRollback)
	})
}

func TestCommitNeedsTheQueuesThatItsMessagesWereRoutedTo(t *testing.T) {
	scenario(t, func(t *testing.T, c *client) {
		q := c.queue(nil)
		publishAndDelete := func(c *client) {
			c.ok(c.Tx())
			c.ok(c.Publish("", q, false, false, text("a")))
			c.ok(errorOf(c.QueueDelete(q, false, false, false)))
		}
		c.refuses(406, "partial tx completion", func(c *client) error {
			publishAndDelete(c)
			c.ok(c.declare(q, nil))
			return c.TxCommit()
		})
		c.holds(q, "")

		reason := fmt.Sprintf("failed to deliver message: {not_found,{resource,<<%q>>,queue,<<%q>>}}", c.connection.Config.Vhost, q)
		c.refuses(506, reason, func(c *client) error {
			publishAndDelete(c)
			return c.TxCommit()
		})
	})
}

func TestACommitCarriesOutThePublishesBeforeOneWhoseQueueIsGone(t *testing.T) {
	scenario(t, func(_ *testing.T, c *client) {
		stays, goes, committer := c.queue(nil), c.queue(nil), c.stranger()
		c.ok(committer.Tx())
		c.ok(committer.Publish("", stays, false, false, text("before")))
		c.ok(committer.Publish("", goes, false, false, text("lost")))
		c.ok(committer.Publish("", stays, false, false, text("after")))
		c.ok(errorOf(committer.QueueDelete(goes, false, false, false)))
		require.Error(c.t, committer.TxCommit())
		c.counts(stays, 1, 0)
		c.holds(stays, "before")
	})
}
