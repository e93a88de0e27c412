package queuetype

import (
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/rabbit"
)

// typeSet has a bit for each type of queue.
type typeSet uint8

const (
	classic typeSet = 1 << iota
	quorum
	stream

	all = classic | quorum | stream
)

func (s typeSet) has(t *Traits) bool { return s&t.bit != 0 }

// Named returns the traits of a type. Those of an unknown one are Classic's, so
// that a declaration gets as far as [Traits.CheckArguments].
func Named(name string) *Traits {
	switch name {
	case Quorum.Name:
		return Quorum
	case Stream.Name:
		return Stream
	}
	return Classic
}

func (a *Argument) knownTo(release *rabbit.Release) bool {
	return a.declared != 0 && !slices.Contains(release.UnknownArguments, a.Name)
}

// CheckArguments gives RabbitMQ's verdict on the arguments of a new queue. It
// refuses those of another type, and ignores all that it does not know.
func (t *Traits) CheckArguments(release *rabbit.Release, queue fmt.Stringer, args field.Table) error {
	if problem := Type.check(args.Get(Type.Name)); problem != "" {
		return errors.New(rabbit.InvalidArgument(queue, Type.Name, problem))
	}
	return t.checkAgainst(table, release, queue, args)
}

// CheckConsumerArguments is CheckArguments for a new consumer.
func (t *Traits) CheckConsumerArguments(release *rabbit.Release, queue fmt.Stringer, args field.Table) error {
	return t.checkAgainst(consumerTable, release, queue, args)
}

func (t *Traits) checkAgainst(known []*Argument, release *rabbit.Release, queue fmt.Stringer, args field.Table) error {
	var foreign []string
	for _, a := range known {
		if args.Get(a.Name) == "" || !a.knownTo(release) {
			continue
		}
		if !a.declared.has(t) {
			foreign = append(foreign, a.Name)
		} else if problem := a.problemAmong(args, release); problem != "" {
			return errors.New(rabbit.InvalidArgument(queue, a.Name, problem))
		}
	}
	for name := range args.All() {
		if slices.Contains(foreign, name) {
			return errors.New(rabbit.ForeignArgument(queue, name, t.Name))
		}
	}
	return nil
}

func (a *Argument) problemAmong(args field.Table, release *rabbit.Release) string {
	check := a.check
	if a == queueVersion {
		check = rabbit.QueueVersion(release.OldestQueueVersion)
	}
	problem := check(args.Get(a.Name))
	if problem == "" && a == DeadLetterRoutingKey && args.Get(DeadLetterExchange.Name) == "" {
		return "routing_key_but_no_dlx_defined"
	}
	return problem
}

// Flags are what a declaration says beside its arguments.
type Flags struct{ Durable, Exclusive, AutoDelete bool }

// CheckFlags makes the checks that are a type's own, which RabbitMQ makes last.
func (t *Traits) CheckFlags(queue fmt.Stringer, flags Flags, args field.Table) error {
	switch {
	case !t.Replicated:
		return nil
	case flags.AutoDelete:
		return fmt.Errorf("invalid property 'auto-delete' for %s", queue)
	case flags.Exclusive:
		return fmt.Errorf("invalid property 'exclusive-owner' for %s", queue)
	case !flags.Durable:
		return fmt.Errorf("invalid property 'non-durable' for %s", queue)
	case SegmentSize.outOfRange(t, args):
		return fmt.Errorf("%s for %s", "Exceeded max value", SegmentSize.Name)
	case filterSize.outOfRange(t, args):
		return fmt.Errorf("%s for %s", "Invalid value", filterSize.Name)
	}
	return nil
}

func (a *Argument) outOfRange(t *Traits, args field.Table) bool {
	value := args.Get(a.Name)
	return value != "" && a.declared.has(t) && a.checkKey(value) != ""
}

// comparedAfter moves an argument behind another when a queue is declared again.
// The order decides which of two differences an error names.
var comparedAfter = map[typeSet]map[*Argument]*Argument{
	quorum: {Expires: DeadLetterStrategy, MessageTTL: DeliveryLimit},
}

// Compared returns the names of the arguments that must match when a queue is
// declared again, in the order in which RabbitMQ compares them.
func (t *Traits) Compared(release *rabbit.Release) (names []string) {
	moved := comparedAfter[t.bit]
	for _, a := range table {
		if a.declared.has(t) && a.knownTo(release) && moved[a] == nil {
			names = append(names, a.Name)
		}
		for late, after := range moved {
			if after == a {
				names = append(names, late.Name)
			}
		}
	}
	return names
}
