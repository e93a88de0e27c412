package admin

import (
	"bytes"
	"net/http"

	"github.com/warren/warren/definitions"
)

func (c *call) exportDefinitions() (_ any, err error) {
	var export bytes.Buffer
	if c.vhost == nil {
		err = definitions.Export(c.broker, &export)
	} else {
		err = definitions.ExportVirtualHost(c.vhost, &export)
	}
	return document{jsonType, export.Bytes()}, err
}

func (c *call) importDefinitions() (any, error) {
	options := definitions.Options{VirtualHost: c.part("vhost"), Confine: c.vhost != nil}
	report, err := definitions.Import(c.broker, http.MaxBytesReader(c.w, &c.body, definitions.MaxSize), &options)
	if err != nil || len(report.Skipped) == 0 {
		return done, err
	}
	return struct {
		Skipped []string `json:"skipped"`
	}{report.Skipped}, nil
}
