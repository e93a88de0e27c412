package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// status is an answer with no content.
type status int

const done status = http.StatusNoContent

func createdUnless(existed bool) status {
	if existed {
		return http.StatusNoContent
	}
	return http.StatusCreated
}

// document is an answer that is ready to be written.
type document struct {
	contentType string
	content     []byte
}

// stream is an answer that writes itself, a little at a time.
type stream func()

const jsonType = "application/json"

func jsonDocument(value any) (document, error) {
	content, err := json.Marshal(value)
	return document{jsonType, append(content, '\n')}, err
}

// render encodes a result that is a plain value, so that a slow client holds on
// to nothing but the bytes.
func (c *call) render(result any, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	switch result.(type) {
	case status, document, stream:
		return result, nil
	}
	return jsonDocument(c.columns(result))
}

// writeJSON is for a small value that always encodes.
func (c *call) writeJSON(status int, value any) {
	d, _ := jsonDocument(value)
	c.out.writeHeader(status, d.contentType)
	c.out.write(d.content)
}

// respond writes what render returned.
func (c *call) respond(result any, err error) {
	if err != nil {
		p := problemOf(err).fitted(c.r)
		c.writeJSON(p.status, p)
		return
	}
	switch r := result.(type) {
	case status:
		c.out.writeHeader(int(r), "")
	case stream:
		r()
	case document:
		c.out.writeHeader(http.StatusOK, r.contentType)
		c.out.write(r.content)
	}
}

// sendEvent writes one of a stream of server-sent events.
func (c *call) sendEvent(value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "text/event-stream")
	control := http.NewResponseController(c.w)
	_ = control.SetWriteDeadline(time.Now().Add(stallTimeout))   // not every server can
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }() // or HTTP/2 would end a quiet stream
	if _, err := fmt.Fprintf(c.w, "data: %s\n\n", data); err != nil {
		return err
	}
	return control.Flush()
}
