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

// isPageFile reports whether a request is for the page or one of its files.
func isPageFile(r *http.Request) bool {
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	return reads && (r.URL.Path == "" || r.URL.Path == "/" || strings.HasPrefix(strings.TrimPrefix(r.URL.Path, "/"), "page/"))
}

func (c *call) pageFile() (any, error) {
	_, file, _ := strings.Cut(c.r.URL.Path, "page/")
	name := cmp.Or(file, "index.html")
	content, err := fs.ReadFile(pageFiles, "page/"+name)
	if err != nil {
		return nil, errNotFound
	}
	// The page's links are relative, so its own address must end in a slash.
	if requested, _, _ := strings.Cut(c.r.RequestURI, "?"); file == "" && requested != "" && !strings.HasSuffix(requested, "/") {
		c.w.Header().Set("Location", "./"+path.Base(requested)+"/")
		return status(http.StatusFound), nil
	}
	return document{contentTypes[path.Ext(name)], content}, nil
}
