// Package version says which Warren this is.
package version

import (
	"runtime/debug"
	"strings"
)

const module = "github.com/warren/warren"

// Warren returns the module's version as the go command recorded it.
func Warren() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && strings.HasPrefix(m.Version, "v") {
				return m.Version[1:]
			}
		}
	}
	return "0.0.0-devel"
}
