// Package docs checks the manual against the code.
package docs

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	project = os.DirFS("..")

	snippets    = regexp.MustCompile("(?s)```go\n(.*?)```")
	links       = regexp.MustCompile(`\]\(([^):#]+)[#)]`)
	sections    = regexp.MustCompile(`\]\(([^):#]*)#([^)]+)\)`)
	headings    = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	indentation = regexp.MustCompile(`(?m)^\t+`)
)

// files returns the text of each file with that extension, without indentation.
func files(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, fs.WalkDir(project, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && path.Ext(name) == extension {
			var text []byte
			text, err = fs.ReadFile(project, name)
			texts[name] = indentation.ReplaceAllString(strings.ReplaceAll(string(text), "\r", ""), "")
		}
		return err
	}))
	require.NotEmpty(t, texts)
	return texts
}

func TestEverySnippetIsAnExcerptOfCodeThatCompiles(t *testing.T) {
	code := slices.Collect(maps.Values(files(t, ".go")))
	for page, text := range files(t, ".md") {
		for _, match := range snippets.FindAllStringSubmatch(text, -1) {
			found := slices.ContainsFunc(code, func(file string) bool { return strings.Contains(file, "\n"+match[1]) })
			assert.True(t, found, "no Go file has this snippet of %s:\n%s", page, match[1])
		}
	}
}

func TestEveryLinkLeadsToAFile(t *testing.T) {
	for page, text := range files(t, ".md") {
		for _, match := range links.FindAllStringSubmatch(snippets.ReplaceAllString(text, ""), -1) {
			_, err := fs.Stat(project, path.Join(path.Dir(page), match[1]))
			assert.NoError(t, err, "in %s", page)
		}
	}
}

func TestEveryLinkToASectionLeadsToAHeading(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		for _, match := range sections.FindAllStringSubmatch(snippets.ReplaceAllString(text, ""), -1) {
			target := page
			if match[1] != "" {
				target = path.Join(path.Dir(page), match[1])
			}
			assert.Contains(t, anchors(pages[target]), match[2], "in %s, a link to %s", page, target)
		}
	}
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(text string) (names []string) {
	for _, match := range headings.FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}
