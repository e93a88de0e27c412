package warren

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/pattern"
)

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
