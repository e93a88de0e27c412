package amqpserver

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/rabbit"
	"github.com/warren/warren/internal/version"
)

// What the server offers, as RabbitMQ does.
const (
	channelMax       = 2047
	frameMax         = 131072
	frameMin         = 8192
	heartbeatSeconds = 60
	handshakeTimeout = 10 * time.Second
)

// serverProperties give RabbitMQ's name and version, because clients choose what
// to do by them. The rest say what the server really is.
func serverProperties(release *rabbit.Release, clusterName string) field.Table {
	capabilities := warren.Table{}
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		capabilities[name] = true
	}
	properties, _ := field.Encode(warren.Table{ // only strings and bools
		"product":        "RabbitMQ",
		"version":        release.Version,
		"warren_version": version.Warren(),
		"platform":       runtime.Version(),
		"cluster_name":   clusterName,
		"information":    fmt.Sprintf("This is Warren %s, which behaves as RabbitMQ %s does. MIT licence.", version.Warren(), release.Version),
		"capabilities":   capabilities,
	})
	return properties
}

// handshake runs before the writer starts, so it does its own writing.
func (c *connection) handshake() error {
	if err := c.socket.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return err
	}
	if err := c.greet(); err != nil {
		return err
	}
	options := warren.ConnectOptions{
		Label: c.label, AckTimeout: c.server.options.AckTimeout, OnBlocked: c.noteBlocked,
	}
	if err := c.logIn(&options); err != nil {
		return err
	}
	if err := c.tune(); err != nil {
		return err
	}
	c.describeNetwork(&options.Network)
	a, err := c.ask(frame.ConnectionOpen)
	if err != nil {
		return err
	}
	options.VirtualHost = a.Short()
	_, _ = a.Short(), a.Bits() // reserved
	if err := a.Err(); err != nil {
		return err
	}
	if options.VirtualHost == "" { // which to the broker would mean the default
		return violation(rabbit.NotAllowed, "vhost  not found")
	}
	if c.session, err = c.server.options.Connect(&options); err != nil {
		return err
	}
	frontend.Broker.Attach(c.session, c.notify)
	c.out.Method(0, frame.ConnectionOpenOK).Short("").End()
	return c.socket.SetDeadline(time.Time{})
}

func (c *connection) describeNetwork(n *warren.Network) {
	n.Protocol, n.Local, n.Peer = "AMQP 0-9-1", fmt.Sprint(c.socket.LocalAddr()), fmt.Sprint(c.socket.RemoteAddr())
	n.Heartbeat, n.FrameMax, n.ChannelMax = c.heartbeat, c.frameMax, c.channelMax
	_, n.TLS = c.socket.(tlsSocket)
}

func (c *connection) greet() error {
	header, err := c.frames.Take(len(frame.ProtocolHeader))
	if err != nil {
		return err
	}
	// Some clients of 0-9-1 still announce 0-9.
	if string(header) != frame.ProtocolHeader && string(header) != "AMQP\x01\x01\x00\x09" {
		c.out.Raw(frame.ProtocolHeader)
		return errors.Join(fmt.Errorf("the peer does not speak AMQP 0-9-1: it sent %q", header), c.write(&c.out))
	}
	properties := serverProperties(c.server.release, c.server.broker.ClusterName())
	mechanisms := "PLAIN AMQPLAIN"
	if c.certificate() != nil {
		mechanisms += " EXTERNAL"
	}
	c.out.Method(0, frame.ConnectionStart).Raw("\x00\x09").Long(string(properties)).Long(mechanisms).Long("en_US").End()
	return nil
}

// ask sends what has been said, and reads the answer.
func (c *connection) ask(wanted frame.Method) (frame.Arguments, error) {
	err := c.write(&c.out)
	f := frame.Frame{Type: frame.TypeHeartbeat}
	for err == nil && f.Type == frame.TypeHeartbeat {
		f, err = c.frames.Next()
	}
	if err != nil {
		return frame.Arguments{}, err
	}
	a := f.Arguments()
	c.method = frame.Method(a.Uint32())
	if f.Type != frame.TypeMethod || f.Channel != 0 || c.method != wanted {
		return a, violation(rabbit.ChannelError, "expected '%s'", wanted)
	}
	return a, nil
}

func (c *connection) logIn(options *warren.ConnectOptions) error {
	a, err := c.ask(frame.ConnectionStartOK)
	if errors.Is(err, io.EOF) {
		return errHungUp // as a health check does, which the log need not hear of
	}
	if err != nil {
		return err
	}
	properties, mechanism, response, _ := a.Table(), a.Short(), a.Long(), a.Short()
	if err := a.Err(); err != nil {
		return err
	}
	c.capabilities, _ = properties.Get("capabilities").Table()
	credentials, err := c.parseResponse(mechanism, response)
	if err != nil {
		return err
	}
	credentials.Local = isLocal(c.socket.RemoteAddr())
	options.Network.Mechanism = strings.Clone(mechanism)
	options.Credentials, options.Properties = &credentials, properties.Decode()
	if _, err = c.server.options.Authenticate(credentials); !errors.Is(err, warren.ErrAccessRefused) {
		return err
	}

	c.server.options.Logger.Warn("amqp: login refused", "connection", c.label, "error", err)
	c.method = 0
	if c.can("authentication_failure_close") {
		return violation(rabbit.AccessRefused, "Login was refused using authentication mechanism %s. For details see the broker logfile.", mechanism)
	}
	clock.Sleep(c.server.options.RefusalDelay, c.ctx.Done())
	return errHungUp
}

func (c *connection) can(capability string) bool {
	return c.capabilities.Get(capability).Decode() == true
}

func (c *connection) parseResponse(mechanism, response string) (login warren.Credentials, err error) {
	ok, certificate := false, c.certificate()
	switch {
	case mechanism == "EXTERNAL" && certificate != nil:
		login.User, login.External, ok = c.server.options.CertificateUser(certificate), true, true
	case mechanism == "PLAIN":
		if parts := strings.SplitN(response, "\x00", 3); len(parts) == 3 {
			login.User, login.Password, ok = parts[1], parts[2], true
		}
	case mechanism == "AMQPLAIN":
		if table := field.Table(response); table.Check() == nil {
			login.Password, _ = table.Get("PASSWORD").Text()
			login.User, ok = table.Get("LOGIN").Text()
		}
	default:
		return login, violation(rabbit.CommandInvalid, "unknown authentication mechanism '%s'", mechanism)
	}
	if !ok {
		return login, violation(rabbit.SyntaxError, "invalid %s response", mechanism)
	}
	return login, nil
}

func isLocal(peer net.Addr) bool {
	if tcp, ok := peer.(*net.TCPAddr); ok {
		return tcp.IP.IsLoopback()
	}
	return peer != nil && (peer.Network() == "unix" || peer.Network() == "pipe")
}

func (c *connection) tune() error {
	c.out.Method(0, frame.ConnectionTune).Uint16(channelMax).Uint32(frameMax).Uint16(heartbeatSeconds).End()
	a, err := c.ask(frame.ConnectionTuneOK)
	if err != nil {
		return err
	}
	channels, size, seconds := a.Uint16(), a.Uint32(), a.Uint16()
	c.method = frame.ConnectionTune
	err = cmp.Or(a.Err(), checkNegotiated("frame_max", size, frameMin, frameMax), checkNegotiated("channel_max", uint32(channels), 1, channelMax))
	if err != nil {
		return err
	}
	c.channelMax, c.frameMax, c.heartbeat = int(channels), int(size), time.Duration(seconds)*time.Second
	c.frames.MaxPayload = c.frameMax // RabbitMQ forgives clients that forget a frame's overhead
	return nil
}

func checkNegotiated(name string, value, least, most uint32) error {
	switch {
	case value == 0:
		return violation(rabbit.NotAllowed, "negotiated %s = 0 (no limit) is higher than the maximum allowed value (%d)", name, most)
	case value > most:
		return violation(rabbit.NotAllowed, "negotiated %s = %d is higher than the maximum allowed value (%d)", name, value, most)
	case value < least:
		return violation(rabbit.NotAllowed, "negotiated %s = %d is lower than the minimum allowed value (%d)", name, value, least)
	}
	return nil
}
