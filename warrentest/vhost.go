package warrentest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren"
)

// home returns the virtual host that the kit's methods go to. Unless the test has
// chosen one, that follows the application.
func (s *Server) home() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.config.vhostChosen || len(s.applicationHosts) == 0 || slices.Contains(s.applicationHosts, s.config.vhost) {
		return s.config.vhost
	}
	return s.applicationHosts[0]
}

func (s *Server) noteApplicationHost(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.applicationHosts, name) {
		s.applicationHosts = append(s.applicationHosts, name)
	}
}

// recountApplicationHosts forgets the virtual hosts of an earlier test's connections.
func (s *Server) recountApplicationHosts() {
	s.mu.Lock()
	s.applicationHosts = nil
	s.mu.Unlock()
	for _, c := range sessions(s.applicationPeers()) {
		s.noteApplicationHost(c.Info().VirtualHost)
	}
}

// virtualHosts are where a name is sought, in turn. They leave out "/" if the
// application has gone elsewhere, since what has the name there is not what it uses.
func (s *Server) virtualHosts() []*warren.VirtualHost {
	home, all := s.home(), s.Broker.VirtualHosts()
	if home != s.config.vhost {
		all = slices.DeleteFunc(all, func(v *warren.VirtualHost) bool { return v.Name() == s.config.vhost })
	}
	if i := slices.IndexFunc(all, func(v *warren.VirtualHost) bool { return v.Name() == home }); i > 0 {
		all[0], all[i] = all[i], all[0]
	}
	return all
}

// virtualHostAdvice is empty unless the application and the test may be apart.
func (s *Server) virtualHostAdvice() string {
	home := s.home()
	if home == s.config.vhost || !s.defaultHostInUse() {
		return ""
	}
	return fmt.Sprintf("The application is in virtual host %q, while s.Broker, definitions that name none and earlier calls of its methods went to \"/\". "+
		"Give the server WithVirtualHost(%q), and use s.VirtualHost() in place of s.Broker.", home, home)
}

// defaultHostInUse reports whether the test has published or declared anything in "/".
func (s *Server) defaultHostInUse() bool {
	v, err := s.Broker.VirtualHost(s.config.vhost)
	if err != nil {
		return false
	}
	info := v.Info()
	declared := func(x warren.ExchangeInfo) bool { return x.Name != "" && !strings.HasPrefix(x.Name, "amq.") }
	return s.history.usedDefaultHost() || len(info.Queues)+len(info.Policies) > 0 || slices.ContainsFunc(info.Exchanges, declared)
}

// checkVirtualHost returns an error if the test has published where the application is not.
func (s *Server) checkVirtualHost() error {
	if !s.history.usedDefaultHost() {
		return nil
	}
	if advice := s.virtualHostAdvice(); advice != "" {
		return fmt.Errorf("a message was published where the application cannot get it. %s", advice)
	}
	return nil
}

// VirtualHost returns the virtual host that the server's methods use: that of
// [WithVirtualHost], or else the one that the application has connected to, or else "/".
func (s *Server) VirtualHost() *warren.VirtualHost {
	s.test().Helper()
	s.awaitClients()
	v, err := s.Broker.VirtualHost(s.home())
	s.check(err)
	return v
}

func (s *Server) findQueue(name string) (_ *warren.Queue, problem string) {
	for _, v := range s.virtualHosts() {
		if q, err := v.Queue(name); err == nil {
			return q, ""
		}
	}
	return nil, fmt.Sprintf("there is no queue %q", name)
}

func (s *Server) findExchanges(name string) (all []*warren.Exchange) {
	for _, v := range s.virtualHosts() {
		if x, err := v.Exchange(name); err == nil {
			all = append(all, x)
		}
	}
	return all
}
