package amqpserver_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/frame"
)

const (
	welcome      = "connection.open-ok"
	loginRefused = "connection.close 403 ACCESS_REFUSED - Login was refused using authentication mechanism PLAIN. For details see the broker logfile."
	notAllowed   = "connection.close 530 NOT_ALLOWED - "
)

func TestTheServerNamesItselfAndOffersWhatRabbitMQDoes(t *testing.T) {
	each(t, map[string]string{"0-9-1": frame.ProtocolHeader, "0-9": "AMQP\x01\x01\x00\x09"}, func(r *rig, greeting string) {
		p := r.dial()
		start := p.call(greeting, frame.ConnectionStart)
		assert.Equal(r, uint16(9), start.Uint16())
		properties := start.Table().Decode()
		assert.Equal(r, []any{"RabbitMQ", "4.2.5"}, []any{properties["product"], properties["version"]})
		assert.Contains(r, properties["information"], "This is Warren "+properties["warren_version"].(string))
		assert.Equal(r, warren.Table{
			"publisher_confirms": true, "exchange_exchange_bindings": true, "basic.nack": true, "consumer_cancel_notify": true,
			"connection.blocked": true, "consumer_priorities": true, "authentication_failure_close": true,
			"per_consumer_qos": true, "direct_reply_to": true,
		}, properties["capabilities"])
		assert.Equal(r, []string{"PLAIN AMQPLAIN", "en_US"}, []string{start.Long(), start.Long()})

		tune := p.call(method(0, frame.ConnectionStartOK, noArgs, p.mechanism, long(p.response), "en_US"), frame.ConnectionTune)
		assert.Equal(r, []any{uint16(2047), uint32(131072), uint16(60)}, []any{tune.Uint16(), tune.Uint32(), tune.Uint16()})
	})
}

func TestHandshakeOutcomes(t *testing.T) {
	type outcome struct {
		change func(*peer)
		want   string
	}
	logIn := func(mechanism, response string) func(*peer) {
		return func(p *peer) { p.mechanism, p.response = mechanism, response }
	}
	each(t, map[string]outcome{
		"PLAIN with an identity": {logIn("PLAIN", "other\x00guest\x00guest"), welcome},
		"AMQPLAIN":               {logIn("AMQPLAIN", table(warren.Table{"LOGIN": "guest", "PASSWORD": "guest"})), welcome},
		"wrong password":         {logIn("PLAIN", "\x00guest\x00wrong"), loginRefused},
		"unknown user":           {logIn("PLAIN", "\x00nobody\x00guest"), loginRefused},
		"no user":                {logIn("PLAIN", "\x00\x00"), loginRefused},
		"broken PLAIN":           {logIn("PLAIN", "guest"), "connection.close 502 SYNTAX_ERROR - invalid PLAIN response"},
		"broken AMQPLAIN":        {logIn("AMQPLAIN", "\x05LOG"), "connection.close 502 SYNTAX_ERROR - invalid AMQPLAIN response"},
		"unknown mechanism":      {logIn("OTHER", ""), "connection.close 503 COMMAND_INVALID - unknown authentication mechanism 'OTHER'"},
		"no permissions":         {logIn("PLAIN", "\x00outsider\x00secret"), notAllowed + "access to vhost '/' refused for user 'outsider'"},
		"unknown vhost":          {func(p *peer) { p.virtualHost = "v" }, notAllowed + "vhost v not found"},
		"empty vhost":            {func(p *peer) { p.virtualHost = "" }, notAllowed + "vhost  not found"},
		"least tuning":           {func(p *peer) { p.frameMax, p.channelMax = 8192, 1 }, welcome},
		"small frames": {
			func(p *peer) { p.frameMax = 8191 },
			notAllowed + "negotiated frame_max = 8191 is lower than the minimum allowed value (8192)",
		},
		"large frames": {
			func(p *peer) { p.frameMax = 131073 },
			notAllowed + "negotiated frame_max = 131073 is higher than the maximum allowed value (131072)",
		},
		"unlimited channels": {
			func(p *peer) { p.channelMax = 0 },
			notAllowed + "negotiated channel_max = 0 (no limit) is higher than the maximum allowed value (2047)",
		},
	}, func(r *rig, c outcome) {
		require.NoError(r, r.broker.SetUser(warren.User{Name: "outsider", Password: "secret"}))
		p := r.dial()
		c.change(p)
		require.Equal(r, c.want, p.handshake().String())
		if c.want != welcome {
			p.hear(hangUp)
			assert.Empty(r, r.broker.Connections())
			assert.Contains(r, r.logged(), "level=WARN")
		}
	})
}

func TestAFailedLoginIsSlowForAClientThatCannotBeTold(t *testing.T) {
	type delay struct{ option, want time.Duration }
	each(t, map[string]delay{"default": {0, 3 * time.Second}, "set": {time.Minute, time.Minute}, "none": {-1, 0}}, func(r *rig, c delay) {
		r.configure(&amqpserver.Options{RefusalDelay: c.option})
		p, start := r.dial(), time.Now()
		p.capabilities, p.response = nil, "\x00guest\x00hunter2"
		assert.Equal(r, hangUp, p.handshake().String())
		assert.Equal(r, c.want, time.Since(start))
		assert.Contains(r, r.logged(), "login refused")
		assert.NotContains(r, r.logged(), "hunter2")
	})
}

// disguised is a pipe that claims to come from an address.
type disguised struct {
	net.Conn
	address net.Addr
}

func (d disguised) RemoteAddr() net.Addr { return d.address }

func TestGuestLogsInFromLocalPeersOnly(t *testing.T) {
	type origin struct {
		address net.Addr
		want    string
	}
	each(t, map[string]origin{
		"IPv4 loopback":   {&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, welcome},
		"IPv6 loopback":   {&net.TCPAddr{IP: net.IPv6loopback}, welcome},
		"unix socket":     {&net.UnixAddr{Net: "unix"}, welcome},
		"another host":    {&net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}, loginRefused},
		"another network": {&net.UDPAddr{IP: net.IPv4(192, 0, 2, 1)}, loginRefused},
		"no address":      {nil, loginRefused},
	}, func(r *rig, c origin) {
		disguise := func(socket net.Conn) net.Conn { return disguised{socket, c.address} }
		assert.Equal(r, c.want, r.dialThrough(disguise).handshake().String())

		require.NoError(r, r.broker.SetUser(warren.User{Name: "app", Password: "secret"}))
		require.NoError(r, r.broker.SetPermissions(warren.Permissions{User: "app", VirtualHost: "/"}))
		p := r.dialThrough(disguise)
		p.response = "\x00app\x00secret"
		assert.Equal(r, welcome, p.handshake().String())
	})
}

func TestAnotherProtocolIsAnsweredWithTheRightHeader(t *testing.T) {
	each(t, map[string]string{"HTTP": "GET / HTTP/1.1\r\n\r\n", "AMQP 1.0": "AMQP\x00\x01\x00\x00"}, func(r *rig, greeting string) {
		p := r.dial()
		p.send(greeting)
		reply, err := io.ReadAll(p.socket)
		require.NoError(r, err)
		assert.Equal(r, frame.ProtocolHeader, string(reply))
		assert.Contains(r, r.logged(), "does not speak AMQP 0-9-1")
	})
}

func TestNothingIsCarriedOutBeforeTheLogin(t *testing.T) {
	bubble(t, func(r *rig) {
		p := r.dial()
		p.call(frame.ProtocolHeader, frame.ConnectionStart)
		p.send(method(0, frame.ConnectionOpen, "/", "", bits(0)))
		p.hear("connection.close 504 CHANNEL_ERROR - expected 'connection.start-ok'")
		p.hearAfter(3*time.Second, hangUp)
	})
}

func TestAHandshakeHasTenSeconds(t *testing.T) {
	each(t, map[string]func(*peer){
		"silence":       func(*peer) {},
		"half a header": func(p *peer) { p.send("AMQP") },
		"heartbeats": func(p *peer) {
			p.call(frame.ProtocolHeader, frame.ConnectionStart)
			for range 9 {
				time.Sleep(time.Second)
				p.send(heartbeat)
			}
		},
	}, func(r *rig, dawdle func(*peer)) {
		p, start := r.dial(), time.Now()
		dawdle(p)
		p.hear(hangUp)
		assert.Equal(r, 10*time.Second, time.Since(start))
	})
}
