package warren

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/pattern"
)

// Permissions let a user into a virtual host. Each of the last three is a
// regular expression for the names of exchanges and queues: ".*" allows all and
// "" none. The default exchange goes by "amq.default".
type Permissions struct {
	User, VirtualHost string

	Configure string // declare and delete
	Write     string // publish to an exchange; be the destination of a binding
	Read      string // consume, get and purge; be the source of a binding
}

type access int

const (
	configure access = iota
	write
	read
)

var accessNames = [...]string{configure: "configure", write: "write", read: "read"}

// grant is compiled permissions. It is immutable once it is in force.
type grant struct {
	Permissions
	patterns [len(accessNames)]pattern.Pattern
	topics   topicGrants // or nil
	storedAs recordID
}

// SetPermissions replaces a user's permissions in a virtual host, also for the
// connections that are open. It returns [ErrNotFound] if either is missing, and
// [ErrInvalid] for an expression that is malformed or too large.
func (b *Broker) SetPermissions(p Permissions) error {
	return b.setPermissions(p, pattern.Pattern.CheckSize)
}

func (b *Broker) setPermissions(p Permissions, check func(pattern.Pattern) error) error {
	g := &grant{Permissions: p}
	for kind, expression := range [...]string{configure: p.Configure, write: p.Write, read: p.Read} {
		compiled, err := pattern.Compile(cmp.Or(expression, "^$"))
		if err = cmp.Or(err, check(compiled)); err != nil {
			return invalid("invalid %s permission for user '%s': %v", accessNames[kind], p.User, err)
		}
		g.patterns[kind] = compiled
	}
	return b.regrant(p.User, p.VirtualHost, g)
}

// DeletePermissions shuts a user out of a virtual host. Its open connections
// stay open, and may do nothing more that needs a permission. It returns
// [ErrNotFound] if either is missing.
func (b *Broker) DeletePermissions(user, virtualHost string) error {
	return b.regrant(user, virtualHost, nil)
}

func (b *Broker) regrant(user, vhost string, g *grant) error {
	return b.changeAccess(user, vhost, func(a *account, v *VirtualHost) {
		if g == nil {
			b.revokeLocked(a, v)
			return
		}
		g.storedAs = orZero(a.grants[vhost]).storedAs
		a.grantLocked(v, g)
		b.save(&g.storedAs, grantIn{g, v})
	})
}

// changeAccess runs change under the broker's lock, and then puts the user's grant
// in force on its open connections.
func (b *Broker) changeAccess(user, vhost string, change func(*account, *VirtualHost)) error {
	return b.define(func() error {
		a := b.users[user]
		if a == nil {
			return userNotFound(user)
		}
		v, err := b.VirtualHost(vhost)
		if err != nil {
			return err
		}
		change(a, v)
		for c := range v.connections {
			if c.user == user {
				c.grant.Store(a.grants[vhost])
			}
		}
		return nil
	})
}

func (a *account) grantLocked(v *VirtualHost, g *grant) {
	g.topics = v.topics[a.Name]
	insert(&a.grants, v.name, g)
	insert(&v.users, a, struct{}{})
}

func (b *Broker) revokeLocked(a *account, v *VirtualHost) {
	b.journal.DeleteDefinition(orZero(a.grants[v.name]).storedAs)
	delete(a.grants, v.name)
	delete(v.users, a)
}

// grantOf returns nil if the user has no permissions in the virtual host.
func (v *VirtualHost) grantOf(user string) *grant {
	b := v.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.users[user]
	if _, admitted := v.users[a]; !admitted {
		return nil
	}
	return a.grants[v.name]
}

// Permissions lists all permissions, by user and virtual host.
func (b *Broker) Permissions() (all []Permissions) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, a := range b.users {
		for _, g := range a.grants {
			all = append(all, g.Permissions)
		}
	}
	slices.SortFunc(all, func(a, b Permissions) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.VirtualHost, b.VirtualHost))
	})
	return all
}

// may checks a permission. No connection, or one with no user, has them all.
func (c *Connection) may(kind access, r resource) error {
	if c == nil || c.user == "" {
		return nil
	}
	return c.grant.Load().check(c.user, kind, r)
}

func (g *grant) check(user string, kind access, r resource) error {
	if r.kind == "exchange" {
		r.name = cmp.Or(r.name, defaultExchangeName)
	}
	if g != nil && g.patterns[kind].Match(r.name) {
		return nil
	}
	return forbidden("%s access to %s refused for user '%s'", accessNames[kind], r, user)
}

// mayPublish is may, remembered so that a publish seldom runs an expression.
func (c *Connection) mayPublish(x *Exchange) error {
	g := c.grant.Load()
	if c.user == "" || g != nil && x.writableBy.Load() == g {
		return nil
	}
	err := g.check(c.user, write, x.resource())
	if err == nil && !g.patterns[write].MatchesAll() {
		x.writableBy.Store(g)
	}
	return err
}

// mayForward checks a new queue or exchange that passes messages on to the
// exchange which an argument names.
func (c *Connection) mayForward(from resource, args field.Table, argument string) error {
	value := args.Get(argument)
	if value == "" {
		return nil
	}
	name, ok := value.Text()
	if !ok {
		return invalid("invalid type '%s' for arg '%s' in %s", value.Type(), argument, from)
	}
	return cmp.Or(c.may(read, from), c.may(write, resource{"exchange", name, from.vhost}))
}

// TopicPermissions narrow what a user's [Permissions] allow on one topic exchange,
// which need not exist yet. Write and Read are regular expressions for routing
// keys, in which {username} and {vhost} stand for those names: ".*" allows all and
// "" none. On an exchange for which a user has none, any key is allowed.
type TopicPermissions struct {
	User, VirtualHost, Exchange string

	Write string // the keys to publish with, also in CC and BCC
	Read  string // the keys to bind and unbind with
}

// topicGrant is compiled topic permissions.
type topicGrant struct {
	TopicPermissions
	patterns [len(accessNames)]pattern.Pattern
	storedAs recordID
}

// topicGrants are one user's in one virtual host, by exchange. Connections read
// them without a lock, so a change makes a copy.
type topicGrants map[string]*topicGrant

// SetTopicPermissions replaces a user's topic permissions on an exchange, also for
// the connections that are open. It returns [ErrNotFound] if the user or the virtual
// host is missing, and [ErrInvalid] for an expression that is malformed or too large.
func (b *Broker) SetTopicPermissions(p TopicPermissions) error {
	if err := checkName("exchange name", p.Exchange); err != nil {
		return err
	}
	t := &topicGrant{TopicPermissions: p}
	variables := strings.NewReplacer("{username}", regexp.QuoteMeta(p.User), "{vhost}", regexp.QuoteMeta(p.VirtualHost))
	for kind, expression := range [...]string{write: p.Write, read: p.Read} {
		compiled, err := pattern.Compile(cmp.Or(variables.Replace(expression), "^$"))
		if err = cmp.Or(err, compiled.CheckSize()); err != nil {
			return invalid("invalid topic permission to %s for user '%s': %v", accessNames[kind], p.User, err)
		}
		t.patterns[kind] = compiled
	}
	return b.changeTopics(p.User, p.VirtualHost, func(v *VirtualHost, topics topicGrants) {
		t.storedAs, topics[p.Exchange] = orZero(topics[p.Exchange]).storedAs, t
		b.save(&t.storedAs, topicGrantIn{t, v})
	})
}

// DeleteTopicPermissions lets a user use any key on an exchange again. It returns
// [ErrNotFound] if the user or the virtual host is missing.
func (b *Broker) DeleteTopicPermissions(user, virtualHost, exchange string) error {
	return b.changeTopics(user, virtualHost, func(_ *VirtualHost, topics topicGrants) {
		b.journal.DeleteDefinition(orZero(topics[exchange]).storedAs)
		delete(topics, exchange)
	})
}

func (b *Broker) changeTopics(user, vhost string, change func(*VirtualHost, topicGrants)) error {
	return b.changeAccess(user, vhost, func(a *account, v *VirtualHost) {
		topics := topicGrants{}
		maps.Copy(topics, v.topics[user])
		change(v, topics)
		if len(topics) == 0 {
			delete(v.topics, user)
		} else {
			insert(&v.topics, user, topics)
		}
		if g := a.grants[vhost]; g != nil {
			renewed := *g
			a.grantLocked(v, &renewed)
		}
	})
}

// forgetTopicsLocked is for a user or a virtual host that is being deleted.
func (v *VirtualHost) forgetTopicsLocked(user string) {
	for _, t := range v.topics[user] {
		v.broker.journal.DeleteDefinition(t.storedAs)
	}
	delete(v.topics, user)
}

// TopicPermissions lists all topic permissions, by user, virtual host and exchange.
func (b *Broker) TopicPermissions() (all []TopicPermissions) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for v := range b.vhosts.All() {
		for _, topics := range v.topics {
			for _, t := range topics {
				all = append(all, t.TopicPermissions)
			}
		}
	}
	slices.SortFunc(all, func(a, b TopicPermissions) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.VirtualHost, b.VirtualHost), cmp.Compare(a.Exchange, b.Exchange))
	})
	return all
}

// mayPublishTopic checks every key that a message is routed by, so those in CC and BCC too.
func (c *Connection) mayPublishTopic(x *Exchange, m *message.Contents) error {
	g := c.grant.Load()
	if g == nil || g.topics == nil {
		return nil
	}
	for _, key := range append([]string{m.Key}, texts(m.OtherKeys)...) {
		if err := g.checkTopic(write, x, key); err != nil {
			return err
		}
	}
	return nil
}

func (g *grant) checkTopic(kind access, x *Exchange, key string) error {
	t := g.topics[x.name]
	if t == nil || x.kind != Topic || t.patterns[kind].Match(key) {
		return nil
	}
	return forbidden("%s access to topic '%s' in %s refused for user '%s'", accessNames[kind], key, x.resource(), t.User)
}

func (c *Connection) mayBindTopic(exchange, key string) error {
	if g, x := c.grant.Load(), c.vhost.exchanges.Get(exchange); g != nil && x != nil {
		return g.checkTopic(read, x, key)
	}
	return nil
}
