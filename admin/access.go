package admin

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/pattern"
)

// rank is a user's tag, as RabbitMQ reads it.
type rank string

const (
	management    rank = "management"
	policymaker   rank = "policymaker"
	monitoring    rank = "monitoring"
	administrator rank = warren.Administrator
)

func (c *call) has(wanted rank) bool {
	return slices.ContainsFunc(c.user.Tags, func(tag string) bool {
		r := rank(tag)
		return r == wanted || r == administrator || wanted == management && (r == policymaker || r == monitoring)
	})
}

func (h *handler) logIn(c *call) (err error) {
	if h.options.GuardedByApplication {
		c.user.Tags = []string{warren.Administrator}
		return nil
	}
	name, password, _ := c.r.BasicAuth()
	c.credentials = &warren.Credentials{User: name, Password: password, Local: h.options.LocalGuest && isLocal(c.r)}
	if c.user, err = h.broker.Authenticate(*c.credentials); !errors.Is(err, warren.ErrAccessRefused) {
		return err
	}
	c.w.Header().Set("WWW-Authenticate", `Basic realm="Warren", charset="UTF-8"`)
	reason := "Not_Authorized"
	if name == "guest" && !c.credentials.Local {
		reason = "guest can log in only from this machine, with no proxy between, and only where admin.Options.LocalGuest is set"
	}
	return &problem{http.StatusUnauthorized, "not_authorized", reason}
}

// isLocal wants the peer and the host that it asked for to be on loopback, which
// also stops DNS rebinding, and nothing that a proxy would add.
func isLocal(r *http.Request) bool {
	for name := range r.Header {
		if strings.Contains(name, "Forwarded") || strings.HasSuffix(name, "-Ip") || name == "Via" {
			return false
		}
	}
	return r.ProtoAtLeast(1, 1) && isLoopback(r.RemoteAddr) && isLoopback(r.Host) // proxies often speak 1.0
}

func isLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

func (c *call) permissionsOf(user, vhost string) (warren.Permissions, bool) {
	for _, p := range c.broker.Permissions() {
		if p.User == user && p.VirtualHost == vhost {
			return p, true
		}
	}
	return warren.Permissions{}, false
}

// mayEnter reports whether the user may know what is in a virtual host.
func (c *call) mayEnter(vhost string) bool {
	_, granted := c.permissionsOf(c.user.Name, vhost)
	return granted || c.has(administrator)
}

// granted returns tests of whether the user may read or write a name in the
// path's virtual host. They are for what a channel, which checks itself, cannot do.
func (c *call) granted() (read, write func(name string) bool) {
	p, _ := c.permissionsOf(c.user.Name, c.vhost.Name())
	test := func(expression string) func(string) bool {
		compiled, err := pattern.Compile(expression)
		return func(name string) bool {
			return c.credentials == nil || expression != "" && err == nil && compiled.Match(name)
		}
	}
	return test(p.Read), test(p.Write)
}

func (c *call) refusal(access, resource string) error {
	return notAuthorised(fmt.Sprintf("%s access to %s refused for user '%s'", access, resource, c.user.Name))
}

// virtualHosts returns the one that the path names, or else all that the user may enter.
func (c *call) virtualHosts() []*warren.VirtualHost {
	if c.vhost != nil {
		return []*warren.VirtualHost{c.vhost}
	}
	return slices.DeleteFunc(c.broker.VirtualHosts(), func(v *warren.VirtualHost) bool { return !c.mayEnter(v.Name()) })
}

// countedHosts is virtualHosts for sums, which a monitoring user gets of all.
func (c *call) countedHosts() []*warren.VirtualHost {
	if c.vhost == nil && c.has(monitoring) {
		return c.broker.VirtualHosts()
	}
	return c.virtualHosts()
}
