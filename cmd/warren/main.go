// Warren runs the broker as a server, for test suites in other languages and
// for local development. See "warren --help".
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/warren/warren/internal/rabbit"
	"github.com/warren/warren/internal/version"
)

const usage = `Warren is a message broker that behaves as RabbitMQ does.

Usage:
  warren serve [--amqp ADDRESS] [--http ADDRESS] [--definitions FILE]... [--data DIR]
  warren --version

Options of serve:
  --amqp ADDRESS      where AMQP 0-9-1 listens (default 127.0.0.1:5672)
  --http ADDRESS      the management page, API and metrics (default 127.0.0.1:15672)
  --release RELEASE   the RabbitMQ to behave as: 4.2 (the default) or 4.3
  --definitions PATH  import RabbitMQ's definitions.json, or a folder of such files;
                      may be repeated
  --data DIR          keep durable queues and persistent messages there; without it,
                      nothing touches the disk

An empty address turns that listener off, and port 0 picks a free port. The URLs
are printed once the server is ready. The login is guest/guest, from this machine
only, unless a definitions file brings users of its own.
`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so a second signal kills
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit status: 2 for a wrong command line, and 1 for a failure.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	c, err := parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, usage)
	case err != nil:
		fmt.Fprintf(stderr, "warren: %v\n\n%s", err, usage)
		return 2
	case c.version:
		fmt.Fprintf(stdout, "warren %s, behaving as RabbitMQ %s\n", version.Warren(), rabbit.Default.Version)
	default:
		if err := serve(ctx, c, stdout, stderr); err != nil {
			fmt.Fprintln(stderr, "warren:", strings.TrimPrefix(err.Error(), "warren: "))
			return 1
		}
	}
	return 0
}

type config struct {
	version     bool
	amqp, http  string
	definitions []string
	data        string
	release     string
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
	case "help":
		return c, flag.ErrHelp
	case "":
		return c, errors.New("no command")
	default:
		return c, fmt.Errorf("unknown command %q", command)
	}
	flags.StringVar(&c.amqp, "amqp", "127.0.0.1:5672", "")
	flags.StringVar(&c.http, "http", "127.0.0.1:15672", "")
	flags.StringVar(&c.data, "data", "", "")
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
	if err = flags.Parse(flags.Args()[1:]); err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	return c, err
}
