package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

const guest = "guest"

// setUp gives a broker the environment's user and virtual host, and then imports
// the files.
func setUp(b *warren.Broker, e environment, paths []string, logger *slog.Logger, log io.Writer) error {
	for _, name := range e.ignored {
		logger.Warn("an environment variable of RabbitMQ's has no effect here: see warren --help", "variable", name)
	}
	if e.set && isAsNew(b) {
		if err := replaceDefaults(b, e); err != nil {
			return fmt.Errorf("RABBITMQ_DEFAULT_USER, RABBITMQ_DEFAULT_PASS or RABBITMQ_DEFAULT_VHOST: %w", err)
		}
	}
	if err := importAll(b, e, paths, log); err != nil {
		return err
	}
	if _, missing := b.VirtualHost(e.vhost); e.set && (missing != nil || !canLogIn(b, e.user, e.password)) {
		logger.Warn("RABBITMQ_DEFAULT_USER, RABBITMQ_DEFAULT_PASS and RABBITMQ_DEFAULT_VHOST are overridden by the definitions or the stored data")
	}
	return nil
}

func canLogIn(b *warren.Broker, user, password string) bool {
	_, err := b.Authenticate(warren.Credentials{User: user, Password: password, Local: true})
	return err == nil
}

// isAsNew reports whether the broker has stored no user, virtual host or topology
// of its own. Like RabbitMQ's, the defaults are for the first start only.
func isAsNew(b *warren.Broker) bool {
	fresh := warren.New()
	defer fresh.Close()
	hosts, predeclared := b.VirtualHosts(), len(fresh.VirtualHosts()[0].Exchanges())
	if len(hosts) != 1 || len(b.Users()) != 1 || !canLogIn(b, guest, guest) {
		return false
	}
	v := hosts[0].Info()
	return v.Name == warren.DefaultVirtualHost && len(v.Exchanges) == predeclared && len(v.Queues)+len(v.Bindings)+len(v.Policies) == 0
}

func replaceDefaults(b *warren.Broker, e environment) error {
	home := b.VirtualHosts()[0]
	if err := b.SetUser(warren.User{Name: e.user, Password: e.password, Tags: []string{warren.Administrator}}); err != nil {
		return err
	}
	if _, err := b.DeclareVirtualHost(e.vhost, nil); err != nil {
		return err
	}
	err := grantAll(b, e.user, e.vhost)
	if e.user != guest {
		err = errors.Join(err, b.DeleteUser(guest))
	}
	if e.vhost != home.Name() {
		err = errors.Join(err, home.Delete())
	}
	return err
}

func grantAll(b *warren.Broker, user, vhost string) error {
	return b.SetPermissions(warren.Permissions{User: user, VirtualHost: vhost, Configure: ".*", Write: ".*", Read: ".*"})
}

// importAll imports the files in order. If they bring users, the default user stays
// only if it is one of them. If not, it may use the virtual hosts that they bring.
func importAll(b *warren.Broker, e environment, paths []string, log io.Writer) error {
	var users, vhosts []string
	for _, path := range paths {
		report, err := definitions.ImportFile(b, path, &definitions.Options{VirtualHost: e.vhost})
		if err != nil {
			return err
		}
		fmt.Fprintf(log, "imported %s: %s\n", path, report)
		users, vhosts = append(users, report.Users...), append(vhosts, report.VirtualHosts...)
	}
	var err error
	if len(users) == 0 {
		for _, vhost := range vhosts {
			err = errors.Join(err, grantAll(b, e.user, vhost))
		}
	} else if !slices.Contains(users, e.user) {
		err = b.DeleteUser(e.user)
	}
	if errors.Is(err, warren.ErrNotFound) {
		return nil // that user has gone already
	}
	return err
}
