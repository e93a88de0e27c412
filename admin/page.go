package admin

import (
	"cmp"
	"embed"
	"io/fs"
	"net/http"
	"path"
	"strings"
)

//go:embed page
var pageFiles embed.FS

var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml",
}

func (c *call) pageFile() (any, error) {
	name := cmp.Or(c.part("file"), "index.html")
	content, err := fs.ReadFile(pageFiles, "page/"+name)
	if err != nil {
		return nil, errNotFound
	}
	// The page's links are relative, so its own address must end in a slash.
	if requested, _, _ := strings.Cut(c.r.RequestURI, "?"); c.part("file") == "" && requested != "" && !strings.HasSuffix(requested, "/") {
		c.w.Header().Set("Location", "./"+path.Base(requested)+"/")
		return status(http.StatusFound), nil
	}
	return document{contentTypes[path.Ext(name)], content}, nil
}
