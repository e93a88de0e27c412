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

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so a second signal kills
	os.Exit(run(ctx, os.Args[1:], os.Environ(), os.Stdout, os.Stderr))
}

// run returns the exit status: 2 for a wrong command line, and 1 for a failure.
func run(ctx context.Context, args, environ []string, stdout, stderr io.Writer) int {
	c, err := parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, usage)
		return 0
	case len(args) == 0:
		fmt.Fprint(stderr, usage)
		return 2
	case err != nil:
		fmt.Fprintf(stderr, "warren: %v\nRun \"warren --help\" for the commands and options.\n", err)
		return 2
	case c.version:
		fmt.Fprintf(stdout, "warren %s, behaving as RabbitMQ %s\n", version.Warren(), rabbit.Default.Version)
	case c.ping:
		err = ping(ctx, c.amqp, c.wait)
	default:
		err = serve(ctx, c, readEnvironment(environ), stdout, stderr)
	}
	if err != nil {
		fmt.Fprintln(stderr, "warren:", strings.TrimPrefix(err.Error(), "warren: "))
		return 1
	}
	return 0
}
