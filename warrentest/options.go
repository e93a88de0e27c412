package warrentest

import (
	"cmp"
	"time"

	"github.com/warren/warren"
)

// Option configures a [Server], or [Explore].
type Option func(*config)

type config struct {
	vhost, user, password string
	release               string
	definitions           []string
	broker                warren.Options
	timeout               time.Duration
	vhostChosen           bool
	explore               exploreConfig
}

func configure(options []Option) (c config) {
	for _, apply := range options {
		apply(&c)
	}
	c.vhostChosen = c.vhost != ""
	c.vhost = cmp.Or(c.vhost, warren.DefaultVirtualHost)
	return c
}

// WithVirtualHost sets the virtual host that URL and Connect lead to, and that
// takes definitions which name none. The default is "/", but see [Server.VirtualHost].
func WithVirtualHost(name string) Option { return func(c *config) { c.vhost = name } }

// WithUser makes this the login that URL and Connect use, with all permissions
// in the server's virtual hosts. It takes the place of guest, and logins and
// permissions are then checked.
func WithUser(name, password string) Option {
	return func(c *config) { c.user, c.password = name, password }
}

// WithDefinitions imports RabbitMQ's definitions.json, and logs what it skips.
// Although the file may define users, any login is still accepted. The option may be
// given more than once.
func WithDefinitions(path string) Option {
	return func(c *config) { c.definitions = append(c.definitions, path) }
}

// WithBrokerOptions sets the broker's options. Without a Logger, the broker logs
// to the test.
func WithBrokerOptions(o warren.Options) Option { return func(c *config) { c.broker = o } }

// WithRelease makes the server behave as that release of RabbitMQ: "4.2", the
// default, or "4.3".
func WithRelease(release string) Option { return func(c *config) { c.release = release } }

// WithTimeout sets how long the waiting methods wait. The default is 10 seconds
// or, in a synctest bubble, 48 virtual hours. A fast ticker in the application makes
// virtual time slow. If 48 hours would then take more than about half a second, the
// default is 2 hours, unless a message is still waiting for its TTL or delay.
func WithTimeout(d time.Duration) Option { return func(c *config) { c.timeout = d } }
