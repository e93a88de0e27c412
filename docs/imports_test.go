package docs

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/warren/warren"

// layers are those of architecture.md, from the bottom up. An entry that ends in
// a slash stands for the packages below it that no other entry names.
var layers = [][]string{
	{"internal/"},
	{"."},
	{"internal/record", "internal/frontend"},
	{"bus/internal/"},
	{"amqpserver", "definitions", "boltstore", "bus"},
	{"admin", "bus/"},
	{"warrentest"},
	{"cmd/", "examples/", "conformance", "docs", "soak"},
}

// layerOf returns -1 for a package that has no place.
func layerOf(name string) int {
	layer, longest := -1, 0
	for i, entries := range layers {
		for _, entry := range entries {
			if len(entry) > longest && (name == entry || strings.HasSuffix(entry, "/") && strings.HasPrefix(name, entry)) {
				layer, longest = i, len(entry)
			}
		}
	}
	return layer
}

// ownName returns the name of one of the module's packages, with "." for the root.
func ownName(path string) (name string, own bool) {
	if path == module {
		return ".", true
	}
	return strings.CutPrefix(path, module+"/")
}

// list gives, for each package, a list that "go list" knows. Tests do not count.
func list(t *testing.T, field, packages string) map[string][]string {
	output, err := exec.Command("go", "list", "-C", "..", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, packages).Output()
	require.NoError(t, err)
	lists := map[string][]string{}
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		name, _ := ownName(paths[0])
		lists[name] = paths[1:]
	}
	require.NotEmpty(t, lists["."])
	return lists
}

func TestImportsPointDown(t *testing.T) {
	for name, imports := range list(t, "Imports", "./...") {
		layer := layerOf(name)
		assert.NotEqual(t, -1, layer, "%s is in no layer", name)
		for _, path := range imports {
			if imported, own := ownName(path); own {
				amongInternal := layerOf(imported) == layer && strings.Contains(name, "internal/")
				assert.True(t, layerOf(imported) < layer || amongInternal, "%s imports %s", name, imported)
			}
		}
		if name != "warrentest" && name != "bus/rabbitmq" && !strings.HasPrefix(name, "examples/") {
			assert.NotContains(t, imports, "github.com/rabbitmq/amqp091-go", name)
		}
	}
}

func TestWhoeverImportsOnlyTheRootCompilesLittle(t *testing.T) {
	for _, path := range list(t, "Deps", ".")["."] {
		first, _, _ := strings.Cut(path, "/")
		standard := !strings.Contains(first, ".") && !slices.Contains([]string{"net", "testing"}, first)
		assert.True(t, standard || path == "github.com/google/btree" || strings.HasPrefix(path, module+"/internal/"), "the root depends on %s", path)
	}
}
