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
	"path/filepath"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbit"
)

// Options configure an import. The zero value gives the defaults.
type Options struct {
	// VirtualHost takes the objects that name none, as in the export of a single
	// one. The default is "/".
	VirtualHost string
	// Confine puts everything in VirtualHost, whatever it names, and skips virtual
	// hosts, users and permissions.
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
// meanwhile. The error lists every problem once, with its line. As in RabbitMQ, fields
// that are left out have defaults, unknown keys are ignored, and a queue or
// exchange that exists stays as it is. What Warren does not do is skipped, and
// named in the report.
func Import(b *warren.Broker, r io.Reader, options *Options) (report Report, err error) {
	f, err := parse(r, MaxSize)
	if err == nil {
		report, err = load(b, []*file{f}, options)
	}
	if err != nil {
		return Report{}, fmt.Errorf("definitions not imported: %w", err)
	}
	return report, nil
}

// ImportFile is [Import] from a file, or from a folder. As in RabbitMQ, a
// folder's files are imported in order of name. Those whose names start with a
// dot are skipped, and the rest are all or nothing together.
func ImportFile(b *warren.Broker, path string, options *Options) (report Report, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return Report{}, fmt.Errorf("definitions not imported: %w", err)
	}
	files := make([]*file, 1)
	if info.IsDir() {
		files, err = parseFolder(path)
	} else {
		files[0], err = parseFile(path, MaxSize)
	}
	if err == nil {
		report, err = load(b, files, options)
	}
	if err != nil {
		return Report{}, fmt.Errorf("definitions in %s not imported: %w", path, err)
	}
	return report, nil
}

func parseFile(path string, room int) (*file, error) {
	r, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return parse(r, room)
}

func parseFolder(path string) (files []*file, err error) {
	entries, err := os.ReadDir(path) // in order of name
	room := MaxSize
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		f, err := parseFile(filepath.Join(path, entry.Name()), room)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), err)
		}
		f.name = entry.Name()
		files, room = append(files, f), room-f.size
	}
	return files, err
}

func load(b *warren.Broker, files []*file, options *Options) (Report, error) {
	var o Options
	if options != nil {
		o = *options
	}
	o.VirtualHost = cmp.Or(o.VirtualHost, warren.DefaultVirtualHost)
	if err := rehearse(b, files, o); err != nil {
		return Report{}, err
	}
	return newImporter(b, o).apply(files)
}

// rehearse tries the files on a copy of b's topology, so the rules that judge
// them are the broker's own.
func rehearse(b *warren.Broker, files []*file, o Options) error {
	var existing bytes.Buffer
	if err := Export(b, &existing); err != nil {
		return err
	}
	copied, err := split(existing.Bytes())
	if err != nil {
		return err
	}
	copied.own = true
	like := b.Options()
	stage, err := warren.Open(&warren.Options{Release: like.Release, ExchangeTypes: like.ExchangeTypes, Logger: like.Logger})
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
	// A store may have brought b what its release would refuse, which is no fault of
	// these files. The copy does without it.
	_, _ = newImporter(stage, Options{}).apply([]*file{copied})
	_, err = newImporter(stage, o).apply(files)
	return err
}

func releaseOf(b *warren.Broker) *rabbit.Release { return rabbit.ReleaseNamed(b.Options().Release) }
