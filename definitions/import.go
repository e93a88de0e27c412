// Package definitions imports and exports RabbitMQ's definitions.json, of
// releases 3 and 4, for a whole broker or one virtual host. So a test or a local
// server can have the topology that production has.
package definitions

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbit"
)

// Options configure an import. The zero value gives the defaults.
type Options struct {
	// VirtualHost takes the objects that name none, as in the export of a single
	// one. The default is "/".
	VirtualHost string
	// Confine puts everything in VirtualHost, whatever it names, and passes over
	// virtual hosts, users and permissions.
	Confine bool
}

// Report is what an import did.
type Report struct {
	VirtualHosts, Users                   []string
	Exchanges, Queues, Bindings, Policies int
	// Skipped names each thing in the file that has no effect, and says why.
	Skipped []string
}

// String returns a line of counts, and a line for each thing that was skipped.
func (r Report) String() string {
	counts := fmt.Sprintf("vhosts: %d, users: %d, exchanges: %d, queues: %d, bindings: %d, policies: %d",
		len(r.VirtualHosts), len(r.Users), r.Exchanges, r.Queues, r.Bindings, r.Policies)
	return strings.Join(append([]string{counts}, r.Skipped...), "\n  skipped: ")
}

// Import adds the definitions in r to b. Options may be nil.
//
// It is all or nothing, provided that nobody else changes the same objects
// meanwhile. The error lists every problem with its line. As in RabbitMQ, fields
// that are left out have defaults, unknown keys are ignored, and a queue or
// exchange that exists stays as it is. What Warren does not do is skipped, and
// named in the report.
func Import(b *warren.Broker, r io.Reader, options *Options) (Report, error) {
	report, err := load(b, r, options)
	if err != nil {
		return Report{}, fmt.Errorf("definitions not imported: %w", err)
	}
	return report, nil
}

// ImportFile is [Import] from a file.
func ImportFile(b *warren.Broker, path string, options *Options) (Report, error) {
	f, err := os.Open(path)
	if err != nil {
		return Report{}, fmt.Errorf("definitions not imported: %w", err)
	}
	defer f.Close()
	report, err := load(b, f, options)
	if err != nil {
		return Report{}, fmt.Errorf("definitions in %s not imported: %w", path, err)
	}
	return report, nil
}

func load(b *warren.Broker, r io.Reader, options *Options) (Report, error) {
	var o Options
	if options != nil {
		o = *options
	}
	o.VirtualHost = cmp.Or(o.VirtualHost, warren.DefaultVirtualHost)
	f, err := parse(r)
	if err != nil {
		return Report{}, err
	}
	if err := rehearse(b, f, o); err != nil {
		return Report{}, err
	}
	return apply(b, f, o)
}

// rehearse tries the file on a copy of b's topology, so the rules that judge it
// are the broker's own.
func rehearse(b *warren.Broker, f *file, o Options) error {
	var existing bytes.Buffer
	if err := Export(b, &existing); err != nil {
		return err
	}
	copied, err := split(existing.Bytes())
	if err != nil {
		return err
	}
	stage, err := warren.Open(&warren.Options{ExchangeTypes: b.Options().ExchangeTypes, Logger: b.Options().Logger})
	if err != nil {
		return err
	}
	defer stage.Close()
	home, err := stage.VirtualHost(warren.DefaultVirtualHost)
	if err != nil {
		return err
	}
	if err := errors.Join(home.Delete(), stage.DeleteUser("guest")); err != nil {
		return err
	}
	if _, err = apply(stage, copied, Options{}); err == nil {
		_, err = apply(stage, f, o)
	}
	return err
}

func releaseOf(b *warren.Broker) *rabbit.Release { return rabbit.ReleaseNamed(b.Options().Release) }
