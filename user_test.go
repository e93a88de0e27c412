package warren_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func loginError(b *warren.Broker, user, password string, local bool) error {
	return onlyError(b.Authenticate(warren.Credentials{User: user, Password: password, Local: local}))
}

// connectAnn makes a user with those permissions in the default virtual host, and logs it in.
func connectAnn(t *testing.T, b *warren.Broker, p warren.Permissions, tags ...string) *warren.Connection {
	t.Helper()
	p.User, p.VirtualHost = "ann", "/"
	require.NoError(t, b.SetUser(warren.User{Name: "ann", Password: "secret", Tags: tags}))
	require.NoError(t, b.SetPermissions(p))
	return must(b.Connect(&warren.ConnectOptions{Credentials: &warren.Credentials{User: "ann", Password: "secret"}}))
}

func TestGuestIsTheOnlyUserAndLogsInLocallyOnly(t *testing.T) {
	b := newBroker(t)
	require.Len(t, b.Users(), 1)
	assert.Equal(t, []string{warren.Administrator}, b.Users()[0].Tags)
	assert.NoError(t, loginError(b, "guest", "guest", true))
	requireReply(t, loginError(b, "guest", "guest", false), 403, warren.ErrAccessRefused)
	requireReply(t, loginError(b, "guest", "wrong", true), 403, warren.ErrAccessRefused)
	requireReply(t, loginError(b, "nobody", "", true), 403, warren.ErrAccessRefused)
}

// RabbitMQ 4.2.5 made the first hash, and accepts this password for the other two.
func TestPasswordHashesOfRabbitMQLogIn(t *testing.T) {
	for algorithm, hash := range map[warren.HashAlgorithm]string{
		warren.SHA256: "yfJXnCYe97YJQgOwlNDqIm5CxK5qTDAawV5MuQ5ze143KXz9",
		warren.SHA512: "c2FsdEMsS9jOVSyZTfwTb2kOQBRzjdDCqzWUjk6q9AhnyOlsMsF8URMwdGEXSClROG3nTBhsEivayBwq9MKj1jKb88I=",
		warren.MD5:    "c2FsdIFVIVInvoSSNwd9vdRgfL4=",
	} {
		b := newBroker(t)
		require.NoError(t, b.SetUser(warren.User{Name: "ann", PasswordHash: hash, HashAlgorithm: algorithm}))
		assert.NoError(t, loginError(b, "ann", "s3crét", false), algorithm)
		assert.ErrorIs(t, loginError(b, "ann", "s3cret", false), warren.ErrAccessRefused, algorithm)
		assert.ErrorIs(t, loginError(b, "ann", hash, false), warren.ErrAccessRefused, algorithm)
	}
}

func TestAListedUserHasNoPasswordButCanBeImported(t *testing.T) {
	b, other := newBroker(t), newBroker(t)
	require.NoError(t, b.SetUser(warren.User{Name: "ann", Password: "secret", HashAlgorithm: warren.SHA512}))
	listed := b.Users()[0]
	assert.Empty(t, listed.Password)
	require.NoError(t, other.SetUser(listed))
	assert.NoError(t, loginError(other, "ann", "secret", false))
}

func TestAUserWithNoPasswordCannotLogIn(t *testing.T) {
	b := newBroker(t)
	require.NoError(t, b.SetUser(warren.User{Name: "ann"}))
	assert.ErrorIs(t, loginError(b, "ann", "", true), warren.ErrAccessRefused)
}

func TestBadUsersAreRefused(t *testing.T) {
	b := newBroker(t)
	before := b.Users()
	for cause, u := range map[string]warren.User{
		"name is empty":             {},
		"unknown hashing algorithm": {Name: "guest", HashAlgorithm: "crc"},
		"both a password and":       {Name: "guest", Password: "p", PasswordHash: before[0].PasswordHash},
		"in base64":                 {Name: "guest", PasswordHash: "!"},
		"sha512":                    {Name: "guest", PasswordHash: before[0].PasswordHash, HashAlgorithm: warren.SHA512},
	} {
		err := b.SetUser(u)
		assert.ErrorIs(t, err, warren.ErrInvalid)
		assert.ErrorContains(t, err, cause)
	}
	assert.Equal(t, before, b.Users())
}

func TestANewPasswordKeepsPermissionsAndDeletingTheUserEndsThem(t *testing.T) {
	b := newBroker(t)
	connection, bystander := connectAnn(t, b, warren.Permissions{}), must(b.Connect(nil))

	require.NoError(t, b.SetUser(warren.User{Name: "ann", Password: "new"}))
	assert.ErrorIs(t, loginError(b, "ann", "secret", true), warren.ErrAccessRefused)
	assert.Len(t, b.Permissions(), 2)
	assert.NoError(t, connection.Err())

	require.NoError(t, b.DeleteUser("ann"))
	requireReply(t, connection.Err(), 320, warren.ErrClosed)
	assert.Equal(t, []*warren.Connection{bystander}, b.Connections())
	assert.Len(t, b.Permissions(), 1)
	assert.ErrorIs(t, b.DeleteUser("ann"), warren.ErrNotFound)
}

func TestUserIDMustBeTheLoginUnlessTheUserImpersonates(t *testing.T) {
	b, trusted, q := channelAndQueue(t, nil)
	publishAs := func(ch *warren.Channel, id string) error {
		return onlyError(ch.Publish(t.Context(), "", "q", warren.Message{UserID: id}))
	}
	ann := must(connectAnn(t, b, warren.Permissions{Write: ".*"}).Channel(nil))
	requireHarmlessRefusal(t, b, 406, warren.ErrInvalid, func() error { return publishAs(ann, "bob") })

	require.NoError(t, publishAs(ann, ""))
	assert.Empty(t, get(t, q).Message().UserID)
	assert.NoError(t, publishAs(ann, "ann"))
	assert.NoError(t, publishAs(trusted, "bob"))
	assert.NoError(t, publishAs(must(connectAnn(t, b, warren.Permissions{Write: ".*"}, "impersonator").Channel(nil)), "bob"))
}

func TestAnExternalLoginNeedsAUserButNoPassword(t *testing.T) {
	b := newBroker(t)
	logIn := func(user string) error {
		return onlyError(b.Authenticate(warren.Credentials{User: user, External: true}))
	}
	require.NoError(t, b.SetUser(warren.User{Name: "ann"}))
	assert.NoError(t, logIn("ann"))
	for _, refused := range []string{"bob", "", "guest"} {
		assert.ErrorIs(t, logIn(refused), warren.ErrAccessRefused, refused)
	}
}
