package warrentest_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/warrentest"
)

// A style is one way to pass the messages of queue "in" on to queue "out". It returns
// when it needs a new connection.
type style func(ctx context.Context, c *amqp.Connection, ch *amqp.Channel) error

func passingOn(newStyle func() style) func(*testing.T, *warrentest.Server) {
	return func(t *testing.T, s *warrentest.Server) {
		go func(serve style) {
			for t.Context().Err() == nil {
				_ = serveOnce(t.Context(), s, serve) // whatever has failed, it starts again
				time.Sleep(time.Second)
			}
		}(newStyle())
		for n := range 3 {
			s.Publish("", "in", warren.Message{Body: []byte(strconv.Itoa(n))})
		}
		s.WaitPublished("", 1)
		s.WaitSettled()
		for seen := map[string]bool{}; len(seen) < 3; {
			seen[s.Next("out").BodyString()] = true
		}
	}
}

func serveOnce(ctx context.Context, s *warrentest.Server, serve style) error {
	c, err := amqp.DialConfig("amqp://warren", amqp.Config{Dial: s.Dial})
	if err != nil {
		return err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	ch, err := c.Channel()
	if err != nil {
		return err
	}
	for _, queue := range []string{"out", "in"} {
		if _, err := ch.QueueDeclare(queue, true, false, false, false, nil); err != nil {
			return err
		}
	}
	return serve(ctx, c, ch)
}

func resultOf(d amqp.Delivery) amqp.Publishing {
	return amqp.Publishing{Body: d.Body, DeliveryMode: amqp.Persistent}
}

func passOn(ch *amqp.Channel, d amqp.Delivery) error {
	confirm, err := ch.PublishWithDeferredConfirm("", "out", false, false, resultOf(d))
	if err == nil && confirm != nil && !confirm.Wait() {
		return errors.New("nacked")
	}
	return err
}

func eachDelivery(ch *amqp.Channel, handle func(amqp.Delivery) error) error {
	deliveries, err := ch.Consume("in", "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		if err := handle(d); err != nil {
			return err
		}
	}
	return nil
}

func oneByOne(_ context.Context, _ *amqp.Connection, ch *amqp.Channel) error {
	if err := ch.Confirm(false); err != nil {
		return err
	}
	return eachDelivery(ch, func(d amqp.Delivery) error {
		if passOn(ch, d) != nil {
			return d.Nack(false, true)
		}
		return d.Ack(false)
	})
}

func inTransactions(_ context.Context, _ *amqp.Connection, ch *amqp.Channel) error {
	if err := ch.Tx(); err != nil {
		return err
	}
	return eachDelivery(ch, func(d amqp.Delivery) error {
		return errors.Join(passOn(ch, d), d.Ack(false), ch.TxCommit())
	})
}

func byPolling(_ context.Context, _ *amqp.Connection, ch *amqp.Channel) error {
	for err := ch.Confirm(false); ; {
		if err != nil {
			return err
		}
		var d amqp.Delivery
		var found bool
		if d, found, err = ch.Get("in", false); !found {
			time.Sleep(5 * time.Second)
		} else if err = passOn(ch, d); err == nil {
			err = d.Ack(false)
		}
	}
}

// inAPool has workers that take turns on one publishing channel.
func inAPool(acksMultiple bool) style {
	return func(_ context.Context, c *amqp.Connection, ch *amqp.Channel) error {
		out, err := c.Channel()
		if err != nil {
			return err
		}
		if err := out.Confirm(false); err != nil {
			return err
		}
		turn := make(chan struct{}, 1)
		var workers sync.WaitGroup
		defer workers.Wait()
		return eachDelivery(ch, func(d amqp.Delivery) error {
			workers.Go(func() {
				if string(d.Body) == "0" {
					time.Sleep(time.Millisecond)
				}
				turn <- struct{}{}
				defer func() { <-turn }()
				if passOn(out, d) != nil {
					_ = d.Nack(false, true)
				} else if acksMultiple && string(d.Body) == "2" {
					_ = d.Ack(true)
				} else if !acksMultiple {
					_ = d.Ack(false)
				}
			})
			return nil
		})
	}
}

func always(s style) func() style { return func() style { return s } }

func TestRightServicesOfOtherStylesSurviveEveryFault(t *testing.T) {
	for name, s := range map[string]style{"nacks": oneByOne, "transactions": inTransactions, "polling": byPolling, "pool": inAPool(false)} {
		t.Run(name, func(t *testing.T) { warrentest.Explore(t, passingOn(always(s)), warrentest.WithMaxRuns(40)) })
	}
}

func TestFlawsOfOtherStylesAreFound(t *testing.T) {
	for name, newStyle := range map[string]func() style{
		"acks for other workers": always(inAPool(true)),
		"commits the ack before the result": always(func(_ context.Context, _ *amqp.Connection, ch *amqp.Channel) error {
			return errors.Join(ch.Tx(), eachDelivery(ch, func(d amqp.Delivery) error {
				return errors.Join(d.Ack(false), ch.TxCommit(), passOn(ch, d), ch.TxCommit())
			}))
		}),
		"rejects for good after a nack": always(func(_ context.Context, _ *amqp.Connection, ch *amqp.Channel) error {
			return errors.Join(ch.Confirm(false), eachDelivery(ch, func(d amqp.Delivery) error {
				if passOn(ch, d) != nil {
					return d.Reject(false)
				}
				return d.Ack(false)
			}))
		}),
		"notes a message as done before it is": func() style {
			done := map[string]bool{}
			return func(_ context.Context, _ *amqp.Connection, ch *amqp.Channel) error {
				return errors.Join(ch.Confirm(false), eachDelivery(ch, func(d amqp.Delivery) error {
					if !done[string(d.Body)] {
						done[string(d.Body)] = true
						if err := passOn(ch, d); err != nil {
							return err
						}
					}
					return d.Ack(false)
				}))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { passingOn(newStyle)(t, warrentest.New(t)) })
			output := explored(t, passingOn(newStyle), warrentest.WithTimeout(10*time.Minute))
			assert.NotEmpty(t, runs(t, output, "FAIL"), output)
		})
	}
}

func TestAnExplorationInWhichNoRunCountsFails(t *testing.T) {
	dialled := false
	output := explored(t, func(_ *testing.T, s *warrentest.Server) {
		if !dialled {
			dialled = true
			must(dial(s, "amqp://rabbitmq")).Close()
		}
	})
	assert.Contains(t, output, "no run was explored")
	assert.Contains(t, output, "--- FAIL: "+t.Name()+" ")
}

func TestResetForgetsGlobalParameters(t *testing.T) {
	s := warrentest.New(t)
	assert.NoError(t, s.Broker.SetGlobalParameter(warren.GlobalParameter{Name: "region", Value: []byte(`"north"`)}))
	s.Reset()
	assert.Empty(t, s.Broker.GlobalParameters())
}
