package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

const guest = "guest"

// importAll imports the files in order. If they bring users, guest stays only if
// it is one of them. If not, guest may use the virtual hosts that they bring.
func importAll(b *warren.Broker, paths []string, log io.Writer) error {
	var users, vhosts []string
	for _, path := range paths {
		report, err := definitions.ImportFile(b, path, nil)
		if err != nil {
			return err
		}
		fmt.Fprintf(log, "imported %s: %s\n", path, report)
		users, vhosts = append(users, report.Users...), append(vhosts, report.VirtualHosts...)
	}
	var err error
	if len(users) == 0 {
		for _, vhost := range vhosts {
			err = errors.Join(err, b.SetPermissions(warren.Permissions{User: guest, VirtualHost: vhost, Configure: ".*", Write: ".*", Read: ".*"}))
		}
	} else if !slices.Contains(users, guest) {
		err = b.DeleteUser(guest)
	}
	if errors.Is(err, warren.ErrNotFound) {
		return nil // guest has gone already
	}
	return err
}
