package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/boltstore"
)

const shutdownTimeout = 5 * time.Second

// server is what amqpserver and net/http have in common.
type server interface {
	Serve(net.Listener) error
	Shutdown(context.Context) error
	Close() error
}

// entrance is one open port.
type entrance struct {
	admin.Listener
	scheme string
	socket net.Listener
}

func serve(ctx context.Context, c config, e environment, stdout, stderr io.Writer) (err error) {
	logger := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	b, err := openBroker(c, logger)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	if err := setUp(b, e, c.definitions, logger, stderr); err != nil {
		return err
	}
	entrances, err := listen(c)
	for _, in := range entrances {
		defer in.socket.Close()
	}
	if err != nil {
		return err
	}
	amqp, web, err := newServers(ctx, b, c, entrances)
	if err != nil {
		return err
	}
	defer stop(amqp)
	defer stop(web)

	failed, urls := make(chan error, len(entrances)), ""
	for _, in := range entrances {
		s := amqp
		if in.scheme == "http" {
			s = web
		}
		go func() { failed <- s.Serve(in.socket) }()
		urls += in.url(b, e.vhost) + "\n"
	}
	logger.Info("Server startup complete") // RabbitMQ's words, for which Testcontainers waits
	fmt.Fprint(stdout, urls)
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

func openBroker(c config, logger *slog.Logger) (_ *warren.Broker, err error) {
	options := warren.Options{
		Logger: logger, Release: c.release, MemoryLimit: c.memoryLimit, MaxBodySize: c.maxMessageSize, RemoteGuest: c.remoteGuest,
		DiskFreeLimit: c.diskFreeLimit,
	}
	if c.data == "" && (c.backups != "" || c.diskFreeLimit != 0) {
		return nil, errors.New("--backups and --disk-free-limit need --data")
	}
	if c.data != "" {
		if options.Store, err = boltstore.Open(c.data); err != nil {
			return nil, err
		}
	}
	return warren.Open(&options)
}

// listen returns the ports that it has opened even if another fails.
func listen(c config) (all []entrance, err error) {
	for _, wanted := range []struct{ scheme, protocol, address string }{
		{"amqp", "amqp", c.amqp}, {"amqps", "amqp/ssl", c.amqps}, {"http", "http", c.http},
	} {
		if wanted.address == "" {
			continue
		}
		socket, err := net.Listen("tcp", wanted.address)
		if err != nil {
			return all, fmt.Errorf("%w\nChoose another address with --%s HOST:PORT", err, wanted.scheme)
		}
		all = append(all, entrance{admin.Listener{Protocol: wanted.protocol, Address: socket.Addr()}, wanted.scheme, socket})
		if wanted.scheme == "amqps" {
			config, err := c.tls.load()
			if err != nil {
				return all, err
			}
			in := &all[len(all)-1]
			in.socket, in.Certificates = tls.NewListener(socket, config), presented(config)
		}
	}
	if all == nil {
		return nil, errors.New("nothing to serve: every address is empty")
	}
	return all, nil
}

func newServers(ctx context.Context, b *warren.Broker, c config, entrances []entrance) (amqp, web server, err error) {
	r := &resetter{broker: b}
	amqpOptions := amqpserver.Options{AckTimeout: c.consumerTimeout, Authenticate: r.authenticate, Connect: r.connect}
	if c.commonNameLogin {
		amqpOptions.CertificateUser = commonName
	}
	amqpServer, webOptions := amqpserver.New(b, &amqpOptions), admin.Options{LocalGuest: true, Backups: c.backups}
	for _, in := range entrances {
		webOptions.Listeners = append(webOptions.Listeners, in.Listener)
	}
	if c.faults {
		webOptions.Faults, err = &admin.Faults{Drop: amqpServer.Drop, Reset: r.reset}, r.remember()
	}
	return amqpServer, newHTTPServer(ctx, admin.New(b, &webOptions), mostHTTPConnections), err
}

// url has a login only if that is guest's, which is no secret.
func (in entrance) url(b *warren.Broker, vhost string) string {
	if in.scheme == "http" {
		return fmt.Sprintf("http://%s/", in.Address)
	}
	login, path := "", "" // some clients take a last slash for an empty vhost
	if canLogIn(b, guest, guest) {
		login = "guest:guest@"
	}
	if _, err := b.VirtualHost(vhost); err == nil && vhost != warren.DefaultVirtualHost {
		path = "/" + url.PathEscape(vhost)
	}
	return fmt.Sprintf("%s://%s%s%s", in.scheme, login, in.Address, path)
}

// stop gives clients a moment to leave, and then cuts them off.
func stop(s server) {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	if s.Shutdown(ctx) != nil {
		s.Close()
	}
}
