package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/rabbit"
)

const usage = `Warren is a message broker that behaves as RabbitMQ does.

Usage:
  warren serve [OPTION]...
  warren ping [--amqp ADDRESS] [--wait TIME]
  warren --version

Options of serve:
  --amqp ADDRESS           where AMQP 0-9-1 listens (default 127.0.0.1:5672)
  --http ADDRESS           the management page, API and metrics (default 127.0.0.1:15672)
  --amqps ADDRESS          where AMQP listens with TLS; it needs the next two
  --tls-cert FILE          the server's certificate, in PEM, with any intermediates
  --tls-key FILE           its private key
  --tls-ca FILE            the authorities for client certificates, which allow the
                           login EXTERNAL
  --tls-login-from PART    what names the user in such a certificate:
                           distinguished_name (the default) or common_name
  --release RELEASE        the RabbitMQ to behave as: 4.2 (the default) or 4.3
  --definitions PATH       import RabbitMQ's definitions.json, or a folder of such files;
                           may be repeated
  --data DIR               keep durable queues and persistent messages there; without it,
                           nothing touches the disk
  --disk-free-limit SIZE   with less free there, publishers are blocked (default 50MB)
  --backups DIR            let administrators back up the data there, with
                           POST /api/warren/backup
  --memory-limit SIZE      the most memory for messages (default 512MiB)
  --max-message-size SIZE  the largest body (default 16MiB)
  --consumer-timeout TIME  how long a delivery may stay unacked (default 30m; 0 for ever)
  --remote-guest           let guest log in from other machines
  --faults                 let administrators cause faults, and reset the broker, under
                           /api/warren/

An empty address turns that listener off, and port 0 picks a free port. The URLs
are printed once the server is ready. The login is guest/guest, from this machine
only, unless a definitions file brings users of its own. RABBITMQ_DEFAULT_USER,
RABBITMQ_DEFAULT_PASS and RABBITMQ_DEFAULT_VHOST work as they do for RabbitMQ.

Ping needs no login. It exits with 0 as soon as the server is ready, and with 1 if
that has not happened within --wait (default 3s).
`

type config struct {
	version, ping bool
	wait          time.Duration

	amqp, amqps, http string
	tls               tlsFiles
	commonNameLogin   bool

	release         string
	definitions     []string
	data            string
	backups         string
	diskFreeLimit   int
	memoryLimit     int
	maxMessageSize  int
	consumerTimeout time.Duration
	remoteGuest     bool
	faults          bool
}

func parse(args []string) (c config, err error) {
	flags := flag.NewFlagSet("warren", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&c.version, "version", false, "")
	if err := flags.Parse(args); err != nil || c.version {
		return c, err
	}
	switch command := flags.Arg(0); command {
	case "serve":
		c.defineServe(flags)
	case "ping":
		c.ping, c.wait = true, 3*time.Second
		flags.Func("wait", "", into(&c.wait, time.ParseDuration))
	case "help":
		return c, flag.ErrHelp
	case "":
		return c, errors.New("no command")
	default:
		return c, fmt.Errorf("unknown command %q", command)
	}
	flags.StringVar(&c.amqp, "amqp", "127.0.0.1:5672", "")
	if err := flags.Parse(flags.Args()[1:]); err != nil {
		return c, err
	}
	switch {
	case flags.NArg() > 0:
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case c.ping && c.wait <= 0:
		err = errors.New("--wait must be more than 0")
	case c.amqps != "" && (c.tls.certificate == "" || c.tls.key == ""):
		err = errors.New("--amqps needs --tls-cert and --tls-key")
	case c.amqps == "" && c.tls != tlsFiles{}:
		err = errors.New("--tls-cert, --tls-key and --tls-ca need --amqps")
	case c.commonNameLogin && c.tls.authorities == "":
		err = errors.New("--tls-login-from needs --tls-ca")
	case c.faults && c.http == "":
		err = errors.New("--faults needs --http")
	}
	return c, err
}

func (c *config) defineServe(flags *flag.FlagSet) {
	flags.StringVar(&c.http, "http", "127.0.0.1:15672", "")
	flags.StringVar(&c.amqps, "amqps", "", "")
	flags.StringVar(&c.tls.certificate, "tls-cert", "", "")
	flags.StringVar(&c.tls.key, "tls-key", "", "")
	flags.StringVar(&c.tls.authorities, "tls-ca", "", "")
	flags.StringVar(&c.data, "data", "", "")
	flags.StringVar(&c.backups, "backups", "", "")
	flags.Func("disk-free-limit", "", into(&c.diskFreeLimit, parseSize))
	flags.BoolVar(&c.remoteGuest, "remote-guest", false, "")
	flags.BoolVar(&c.faults, "faults", false, "")
	flags.Func("memory-limit", "", into(&c.memoryLimit, parseSize))
	flags.Func("max-message-size", "", into(&c.maxMessageSize, parseSize))
	flags.Func("consumer-timeout", "", into(&c.consumerTimeout, parseTimeout))
	flags.Func("tls-login-from", "", func(part string) error {
		c.commonNameLogin = part == "common_name"
		if !c.commonNameLogin && part != "distinguished_name" {
			return errors.New("it must be distinguished_name or common_name")
		}
		return nil
	})
	flags.Func("release", "", func(name string) error {
		if rabbit.ReleaseNamed(name) == nil {
			return fmt.Errorf("the releases are %s and %s", rabbit.V42.Name, rabbit.V43.Name)
		}
		c.release = name
		return nil
	})
	flags.Func("definitions", "", func(path string) error {
		c.definitions = append(c.definitions, path)
		return nil
	})
}

func into[T any](value *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*value, err = parse(text)
		return err
	}
}

var sizeUnits = map[string]float64{"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}

func parseSize(text string) (int, error) {
	unit := strings.TrimLeft(text, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(text, unit), 64)
	size := number * sizeUnits[strings.ToLower(strings.TrimSpace(unit))]
	if err != nil || size < 1 || size >= math.MaxInt {
		return 0, errors.New("a size is a number of bytes above 0, or has the unit KiB, MiB, GiB, kB, MB or GB")
	}
	return int(size), nil
}

// parseTimeout reads a plain number as milliseconds, as rabbitmq.conf does. For 0
// it returns what amqpserver takes for no timeout.
func parseTimeout(text string) (time.Duration, error) {
	if strings.Trim(text, "0123456789") == "" {
		text += "ms"
	}
	timeout, err := time.ParseDuration(text)
	switch {
	case err != nil || timeout < 0:
		return 0, errors.New("a time is such as 90s or 30m, or a number of milliseconds")
	case timeout == 0:
		return -1, nil
	}
	return timeout, nil
}
