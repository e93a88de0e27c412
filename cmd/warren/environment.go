package main

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren"
)

// environment is what the RABBITMQ_ variables say.
type environment struct {
	user, password, vhost string
	set                   bool     // any of those three
	ignored               []string // the names of the others that would change behaviour
}

// harmless matches the variables that describe RabbitMQ's image, that only matter
// in a cluster, or that Kubernetes and applications set to say where a server is.
var harmless = regexp.MustCompile(`^RABBITMQ_(VERSION|HOME|PGP_KEY_ID|ERLANG_COOKIE|USE_LONGNAME|URL|URI|HOST|PORT|PORT_\d.*|(.*_)?SERVICE_(HOST|PORT.*))$`)

func readEnvironment(environ []string) (e environment) {
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case value == "" || !strings.HasPrefix(name, "RABBITMQ_") || harmless.MatchString(name):
		case name == "RABBITMQ_DEFAULT_USER":
			e.user = value
		case name == "RABBITMQ_DEFAULT_PASS":
			e.password = value
		case name == "RABBITMQ_DEFAULT_VHOST":
			e.vhost = value
		default:
			e.ignored = append(e.ignored, name)
		}
	}
	slices.Sort(e.ignored)
	e.set = e.user+e.password+e.vhost != ""
	e.user, e.password, e.vhost = cmp.Or(e.user, guest), cmp.Or(e.password, guest), cmp.Or(e.vhost, warren.DefaultVirtualHost)
	return e
}
