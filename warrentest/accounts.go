package warrentest

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

const guest = "guest"

// accounts tell whether the test has configured users since the set-up.
type accounts struct {
	Users       []warren.User
	Permissions []warren.Permissions
}

func (s *Server) currentAccounts() accounts {
	return accounts{s.Broker.Users(), s.Broker.Permissions()}
}

func (s *Server) setUpAccounts() (err error) {
	switch c := s.config; {
	case c.user != "":
		err = errors.Join(s.Broker.DeleteUser(guest), s.addUser(c.user, c.password))
	case c.vhost != warren.DefaultVirtualHost || len(c.definitions) > 0:
		err = s.addUser(guest, guest) // for when the test goes on to add users
	}
	current := s.currentAccounts()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accounts = current
	return err
}

func (s *Server) addUser(name, password string) error {
	err := s.Broker.SetUser(warren.User{Name: name, Password: password, Tags: []string{warren.Administrator}})
	for _, v := range s.Broker.VirtualHosts() {
		err = errors.Join(err, s.Broker.SetPermissions(warren.Permissions{
			User: name, VirtualHost: v.Name(), Configure: ".*", Write: ".*", Read: ".*",
		}))
	}
	return err
}

// open reports whether anybody may come in.
func (s *Server) open() bool {
	current := s.currentAccounts()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.config.user == "" && reflect.DeepEqual(current, s.accounts)
}

func (p *peer) authenticate(c warren.Credentials) (warren.User, error) {
	s := p.server
	if !p.own && s.fire(loginToFail, p, func() *subject { return new(subject) }) != nil {
		return warren.User{}, fmt.Errorf("%w: the login of %q was failed on purpose", warren.ErrAccessRefused, c.User)
	}
	if s.open() {
		return warren.User{Name: c.User}, nil
	}
	return s.Broker.Authenticate(c)
}

func (p *peer) connect(o *warren.ConnectOptions) (*warren.Connection, error) {
	s := p.server
	if s.open() {
		if _, err := s.Broker.DeclareVirtualHost(o.VirtualHost, nil); err != nil {
			return nil, err
		}
		frontend.Broker.Trust(o.Credentials)
	}
	c, err := s.Broker.Connect(o)
	if err != nil {
		return nil, err
	}
	p.onBlocked = o.OnBlocked
	p.session.Store(c)
	if !p.own {
		s.noteApplicationHost(o.VirtualHost)
	}
	return c, nil
}
