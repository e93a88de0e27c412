package warren

import (
	"cmp"
	"slices"

	"github.com/warren/warren/internal/field"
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

// Admits reports whether a user has [Permissions] in the virtual host.
func (v *VirtualHost) Admits(user string) bool { return v.grantOf(user) != nil }

// CheckRead returns [ErrAccessRefused] unless a user may read a queue of that
// name. It is for code that acts for a user through handles; a [Connection] with
// credentials checks for itself.
func (v *VirtualHost) CheckRead(user, queue string) error {
	return v.grantOf(user).check(user, read, v.queueNamed(queue))
}

// CheckPublish is [VirtualHost.CheckRead] for writing to an exchange.
func (v *VirtualHost) CheckPublish(user, exchange string) error {
	return v.grantOf(user).check(user, write, v.exchangeNamed(exchange))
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
		r.name = cmp.Or(r.name, "amq.default")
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
