package admin

import (
	"errors"
	"os"
	"time"
)

// backup chooses the place itself, so that no request names a path on the server.
func (c *call) backup() (any, error) {
	parent := c.options.Backups
	if parent == "" {
		return nil, errors.New("backups are off: the server was given no directory for them")
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, time.Now().UTC().Format("2006-01-02T150405Z-"))
	if err != nil {
		return nil, err
	}
	if err := c.broker.Backup(dir); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return map[string]string{"directory": dir}, nil
}
