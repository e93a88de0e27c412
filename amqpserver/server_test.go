package amqpserver_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/frame"
)

const shutdown = "connection.close 320 CONNECTION_FORCED - broker forced connection closure with reason 'shutdown'"

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

// serve returns the address of l, which the end of the server must close.
func (r *rig) serve(l net.Listener) string {
	served := make(chan error)
	go func() { served <- r.server.Serve(l) }()
	r.Cleanup(func() {
		assert.NoError(r, r.server.Close())
		assert.ErrorIs(r, <-served, amqpserver.ErrServerClosed)
		assert.ErrorIs(r, l.Close(), net.ErrClosed)
	})
	return l.Addr().String()
}

func TestTLS(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(signed)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)

	r := newRig(t)
	address := r.serve(tls.NewListener(listen(t), &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{signed}, PrivateKey: private}}}))
	_, err = amqp.Dial("amqp://" + address)
	require.Error(t, err, "in plain text")

	connection, err := amqp.DialTLS("amqps://"+address, &tls.Config{RootCAs: roots})
	require.NoError(t, err)
	ch, err := connection.Channel()
	require.NoError(t, err)
	deliveries, err := ch.Consume("q", "", true, false, false, false, nil)
	require.NoError(t, err)
	body := []byte(strings.Repeat("secret", 100_000))
	require.NoError(t, ch.Publish("", "q", false, false, amqp.Publishing{Body: body}))
	assert.Equal(t, body, (<-deliveries).Body)
	assert.NoError(t, connection.Close())
}

func TestShutdownTellsClientsAndWaitsForThem(t *testing.T) {
	bubble(t, func(r *rig) {
		polite, silent, greeting := r.holding(), r.open(), r.dial()
		greeting.call(frame.ProtocolHeader, frame.ConnectionStart)
		done, start := make(chan error), time.Now()
		go func() { done <- r.server.Shutdown(r.Context()) }()

		greeting.hear(hangUp)
		polite.hear(shutdown)
		r.requireRequeued()
		polite.send(method(0, frame.ConnectionCloseOK))
		polite.hearAfter(0, hangUp)
		silent.hear(shutdown)
		require.NoError(r, <-done)
		assert.Equal(r, 3*time.Second, time.Since(start))
		assert.Empty(r, r.logged())
	})
}

func TestShutdownGivesUpWithItsContext(t *testing.T) {
	bubble(t, func(r *rig) {
		r.holding() // and never reading again
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(r, r.server.Shutdown(ctx), context.DeadlineExceeded)
		r.requireRequeued()
	})
}

func TestCloseDropsEveryConnectionAtOnce(t *testing.T) {
	each(t, map[string]func(*rig, *peer){
		"idle":        func(*rig, *peer) {},
		"not reading": func(_ *rig, p *peer) { p.push(strings.Repeat(inspectQueue, 100_000)) },
		"blocked": func(r *rig, p *peer) {
			r.broker.Faults().Block("test")
			p.call(publish("q", optional, "waits"), frame.ConnectionBlocked)
		},
	}, func(r *rig, prepare func(*rig, *peer)) {
		p, start := r.holding(), time.Now()
		prepare(r, p)
		require.NoError(r, r.server.Close())
		assert.Zero(r, time.Since(start))
		assert.Equal(r, 1, r.queue.Stats().Ready)
		p.hear(hangUp)
		assert.Empty(r, r.logged())
	})
}

func TestAClosedServerServesNothing(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.server.Shutdown(t.Context()))
	l := listen(t)
	assert.ErrorIs(t, r.server.Serve(l), amqpserver.ErrServerClosed)
	assert.ErrorIs(t, l.Close(), net.ErrClosed)
	near, far := net.Pipe()
	assert.ErrorIs(t, r.server.ServeConn(far), amqpserver.ErrServerClosed)
	_, err := near.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

func TestClosingTheBrokerClosesItsConnections(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.open()
		require.NoError(r, r.broker.Close())
		p.hear(shutdown)
		assert.Equal(r, "connection.close 320 CONNECTION_FORCED - the broker is closed", r.dial().handshake().String())
	})
}

type failingListener struct {
	net.Listener
	failures []error
}

func (l *failingListener) Accept() (_ net.Conn, err error) {
	err, l.failures = l.failures[0], l.failures[1:]
	return nil, err
}

func (*failingListener) Close() error { return nil }

func TestServeOutlastsAPassingFailureOnly(t *testing.T) {
	bubble(t, func(r *rig) {
		broken := errors.New("broken")
		assert.Equal(r, broken, r.server.Serve(&failingListener{failures: []error{syscall.EMFILE, broken}}))
		assert.Contains(r, r.logged(), "cannot accept")
	})
}

func TestHooksReplaceTheLoginAndTheVirtualHost(t *testing.T) {
	bubble(t, func(r *rig) {
		var log logBuffer
		r.configure(&amqpserver.Options{
			Logger: slog.New(slog.NewTextHandler(&log, nil)),
			Authenticate: func(c warren.Credentials) (warren.User, error) {
				if c.Password != "token" {
					return warren.User{}, warren.ErrAccessRefused
				}
				return warren.User{Name: c.User}, nil
			},
			Connect: func(o *warren.ConnectOptions) (*warren.Connection, error) {
				assert.Equal(r, []string{"anyone", "anywhere"}, []string{o.Credentials.User, o.VirtualHost})
				o.Credentials, o.VirtualHost = nil, ""
				return r.broker.Connect(o)
			},
		})
		assert.Equal(r, loginRefused, r.dial().handshake().String())
		assert.Contains(r, log.text.String(), "login refused")
		assert.Empty(r, r.logged())

		p := r.dial()
		p.response, p.virtualHost = "\x00anyone\x00token", "anywhere"
		p.open().call(inspectQueue, frame.QueueDeclareOK)
	})
}

func TestInterceptTakesAMethodsPlace(t *testing.T) {
	type interception struct {
		err  error
		want string
	}
	each(t, map[string]interception{
		"channel error":    {&warren.Error{Code: 403, Text: "no"}, "channel.close 403 ACCESS_REFUSED - no"},
		"connection error": {&warren.Error{Code: 541, Text: "no"}, "connection.close 541 INTERNAL_ERROR - no"},
		"other error":      {errors.New("no"), hangUp},
	}, func(r *rig, c interception) {
		var seen []string
		r.configure(&amqpserver.Options{Intercept: func(method string) error {
			if seen = append(seen, method); method == "basic.publish" {
				return c.err
			}
			return nil
		}})
		p := r.holding()
		p.send(publish("q", optional, "stopped"))
		p.hear(c.want)
		r.requireRequeued()
		assert.Zero(r, r.queue.Stats().Ready)
		assert.Equal(r, []string{"channel.open", "basic.consume", "basic.publish"}, seen)
	})
}
