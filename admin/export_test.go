package admin

import (
	"regexp"
	"strings"
)

// Requests returns a line for every endpoint, with "x" for each named part.
func Requests() (lines []string) {
	part := regexp.MustCompile(`\{.*?\}`)
	for _, e := range endpoints {
		lines = append(lines, e.method+" /"+part.ReplaceAllString(strings.Join(e.path, "/"), "x"))
	}
	return lines
}
