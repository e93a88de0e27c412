package admin

import (
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
)

// userTag is a user's tag, as RabbitMQ reads it.
type userTag string

const (
	management    userTag = "management"
	policymaker   userTag = "policymaker"
	monitoring    userTag = "monitoring"
	administrator userTag = warren.Administrator
)

func (c *call) has(wanted userTag) bool {
	return slices.ContainsFunc(c.user.Tags, func(tag string) bool {
		r := userTag(tag)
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
	c.user, err = h.broker.Authenticate(*c.credentials)
	if !errors.Is(err, warren.ErrAccessRefused) {
		return err
	}
	if !isFromPage(c.r) { // which has a form, and wants no dialog from the browser
		c.w.Header().Set("WWW-Authenticate", `Basic realm="Warren", charset="UTF-8"`)
	}
	reason := "Not_Authorized"
	if name == "guest" && !c.credentials.Local && !h.broker.Options().RemoteGuest {
		reason = "guest can log in only from this machine, with no proxy between, and only where admin.Options.LocalGuest is set"
	}
	return &problem{http.StatusUnauthorized, "not_authorized", reason}
}

func isFromPage(r *http.Request) bool { return r.Header.Get("X-Requested-With") == "Warren" }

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

func (c *call) hasPermissions(user, vhost string) bool {
	v, err := c.broker.VirtualHost(vhost)
	return err == nil && frontend.Management.Admits(v, user)
}

// mayEnter reports whether the user may know what is in a virtual host.
func (c *call) mayEnter(vhost string) bool {
	return c.has(administrator) || c.hasPermissions(c.user.Name, vhost)
}

// checkRead and checkPublish are for what is not done through a channel, which
// has the broker check for itself.
func (c *call) checkRead(queue string) error {
	if c.credentials == nil {
		return nil
	}
	return frontend.Management.CheckRead(c.vhost, c.user.Name, queue)
}

func (c *call) checkPublish(exchange string) error {
	if c.credentials == nil {
		return nil
	}
	return frontend.Management.CheckPublish(c.vhost, c.user.Name, exchange)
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

// checkOwnName keeps a user without the monitoring tag from a path about another.
func (c *call) checkOwnName() error {
	if !c.has(monitoring) && !c.allows("user", c.user.Name) {
		return notAuthorised("User not authorised to access object")
	}
	return nil
}
