package warren

import (
	"cmp"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"hash"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/internal/rabbit"
)

// Administrator is the tag of a user who may manage the whole broker.
const Administrator = "administrator"

const (
	guest        = "guest"
	impersonator = "impersonator"
)

// User is a login. A new broker has only "guest", with the password "guest". A
// user of that name can log in from local peers only, unless [Options.RemoteGuest]
// is set.
type User struct {
	Name string
	// Password is hashed when it is set, and never read back. With neither it nor
	// a PasswordHash, the user cannot log in.
	Password string
	// PasswordHash is in RabbitMQ's format: in base64, four bytes of salt and
	// then the hash of the salt and the password.
	PasswordHash  string
	HashAlgorithm HashAlgorithm
	// Tags are RabbitMQ's, such as [Administrator]. With "impersonator" a user
	// may publish under any UserID.
	Tags []string
}

// Credentials are what a client logs in with.
type Credentials struct {
	User, Password string
	// Local says that the peer is in this process or on this machine.
	Local bool
	// External says that the peer has proved the name in another way, such as with
	// a certificate. The user must exist, and its password is not checked.
	External bool

	trusted bool // a front end vouches for the name
}

// account is a user with permissions. Broker.mu guards it.
type account struct {
	User
	grants   map[string]*grant // by virtual host
	limits   Limits
	storedAs recordID
}

func newGuest(v *VirtualHost) *account {
	a := &account{User: User{Name: guest, PasswordHash: SHA256.newHash(guest), HashAlgorithm: SHA256, Tags: []string{Administrator}}}
	a.grantLocked(v, &grant{Permissions: Permissions{guest, v.name, ".*", ".*", ".*"}})
	return a
}

func (u User) clone() User {
	u.Tags = slices.Clone(u.Tags)
	return u
}

// SetUser adds a user, or replaces the one of that name, who keeps the
// permissions and limits that it had. A new user has none.
//
// It returns [ErrInvalid] for an empty name, an unknown algorithm, a malformed
// hash, or both a password and a hash.
func (b *Broker) SetUser(u User) error {
	u.HashAlgorithm = cmp.Or(u.HashAlgorithm, SHA256)
	if err := cmp.Or(checkRequiredName("user name", u.Name), u.checkSecret()); err != nil {
		return err
	}
	if u.Password != "" {
		u.Password, u.PasswordHash = "", u.HashAlgorithm.newHash(u.Password)
	}
	return b.define(func() error {
		a := cmp.Or(b.users[u.Name], new(account))
		a.User, b.users[u.Name] = u.clone(), a
		b.save(&a.storedAs, a)
		return nil
	})
}

// define is change for something that is stored.
func (b *Broker) define(f func() error) (err error) {
	defer b.journal.AwaitDefinitions(&err)
	return b.change(f)
}

// change runs f under the broker's lock, unless the broker is closed.
func (b *Broker) change(f func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed.Load() {
		return errBrokerClosed
	}
	return f()
}

func userNotFound(name string) error {
	return refusal(rabbit.NotFound, ErrNotFound, "no user '%s'", name)
}

// DeleteUser removes a user and closes its connections. It returns
// [ErrNotFound] if there is none.
func (b *Broker) DeleteUser(name string) error {
	var open []*Connection
	err := b.define(func() error {
		a := b.users[name]
		if a == nil {
			return userNotFound(name)
		}
		b.journal.DeleteDefinition(a.storedAs)
		for vhost := range a.grants {
			b.revokeLocked(a, b.vhosts.Get(vhost))
		}
		for v := range b.vhosts.All() {
			v.forgetTopicsLocked(name)
		}
		delete(b.users, name)
		open = b.connectionsLocked(func(c *Connection) bool { return c.user == name })
		return nil
	})
	closeConnections(open, refusal(rabbit.ConnectionForced, ErrClosed, "user '%s' is deleted", name))
	return err
}

// Users lists the users by name.
func (b *Broker) Users() []User {
	b.mu.Lock()
	defer b.mu.Unlock()
	users := make([]User, 0, len(b.users))
	for a := range maps.Values(b.users) {
		users = append(users, a.clone())
	}
	slices.SortFunc(users, func(a, b User) int { return strings.Compare(a.Name, b.Name) })
	return users
}

// Authenticate returns the user that the credentials prove, or [ErrAccessRefused].
func (b *Broker) Authenticate(c Credentials) (u User, err error) {
	err = b.change(func() error {
		a, err := b.authenticateLocked(c)
		if err == nil {
			u = a.clone()
		}
		return err
	})
	return u, err
}

func (b *Broker) authenticateLocked(c Credentials) (*account, error) {
	// An unknown name costs the same hash, and gets the same answer, as a wrong password.
	a := cmp.Or(b.users[c.User], &account{User: User{HashAlgorithm: SHA256}})
	switch {
	case c.External && a.Name == "":
		return nil, forbidden("login refused: no user '%s'", c.User)
	case !c.External && !a.HashAlgorithm.verify(a.PasswordHash, c.Password):
		return nil, forbidden("login refused for user '%s': wrong name or password", c.User)
	case c.User == guest && !c.Local && !b.options.RemoteGuest:
		return nil, forbidden("login refused: user 'guest' can only connect via localhost")
	}
	return a, nil
}

// HashAlgorithm is a way to hash a password, under RabbitMQ's name for it.
type HashAlgorithm string

// SHA256 is the default. MD5 is there for users exported from old servers.
const (
	SHA256 HashAlgorithm = "rabbit_password_hashing_sha256"
	SHA512 HashAlgorithm = "rabbit_password_hashing_sha512"
	MD5    HashAlgorithm = "rabbit_password_hashing_md5"
)

var hashers = map[HashAlgorithm]func() hash.Hash{SHA256: sha256.New, SHA512: sha512.New, MD5: md5.New}

const saltSize = 4

func (a HashAlgorithm) salted(salt [saltSize]byte, password string) []byte {
	h := hashers[a]()
	h.Write(slices.Concat(salt[:], []byte(password)))
	return h.Sum(salt[:])
}

func (a HashAlgorithm) newHash(password string) string {
	var salt [saltSize]byte
	_, _ = rand.Read(salt[:]) // documented never to fail
	return base64.StdEncoding.EncodeToString(a.salted(salt, password))
}

func (a HashAlgorithm) verify(passwordHash, password string) bool {
	stored, _ := base64.StdEncoding.DecodeString(passwordHash) // checked when it was set
	var salt [saltSize]byte
	copy(salt[:], stored)
	return subtle.ConstantTimeCompare(stored, a.salted(salt, password)) == 1
}

func (u User) checkSecret() error {
	hasher := hashers[u.HashAlgorithm]
	switch stored, err := base64.StdEncoding.DecodeString(u.PasswordHash); {
	case hasher == nil:
		return invalid("user '%s' has the unknown hashing algorithm '%s'", u.Name, u.HashAlgorithm)
	case u.PasswordHash == "":
		return nil
	case u.Password != "":
		return invalid("user '%s' has both a password and a password hash", u.Name)
	case err != nil || len(stored) != saltSize+hasher().Size():
		return invalid("the password hash of user '%s' is not a salted %s in base64", u.Name, u.HashAlgorithm)
	}
	return nil
}
