package main

import (
	"bytes"
	"errors"
	"sync"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

// resetter takes a broker back to the definitions that it had at the start. AMQP
// clients log in through it, so that one which reconnects waits, and does not find
// half a broker.
type resetter struct {
	broker   *warren.Broker
	original bytes.Buffer
	mu       sync.RWMutex
}

func (r *resetter) remember() error { return definitions.Export(r.broker, &r.original) }

func (r *resetter) authenticate(c warren.Credentials) (warren.User, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.broker.Authenticate(c)
}

func (r *resetter) connect(o *warren.ConnectOptions) (*warren.Connection, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.broker.Connect(o)
}

// reset tells the clients that are connected of a shutdown.
func (r *resetter) reset() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.broker
	err := b.Restart()
	for _, v := range b.VirtualHosts() {
		err = errors.Join(err, v.Delete())
	}
	for _, u := range b.Users() {
		err = errors.Join(err, b.DeleteUser(u.Name))
	}
	for _, p := range b.GlobalParameters() {
		err = errors.Join(err, b.DeleteGlobalParameter(p.Name))
	}
	_, importErr := definitions.Import(b, bytes.NewReader(r.original.Bytes()), nil)
	return errors.Join(err, importErr)
}
