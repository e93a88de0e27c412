package admin

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren"
)

// verdict is the answer to a health check. Each check fills in only its own details.
type verdict struct {
	Status    string    `json:"status"`
	Reason    string    `json:"reason,omitempty"`
	Port      int       `json:"port,omitempty"`
	Ports     []int     `json:"ports,omitempty"`
	Protocols []string  `json:"protocols,omitempty"`
	Missing   any       `json:"missing,omitempty"` // a port, or a list of protocols
	Expired   []expired `json:"expired,omitempty"`
}

type expired struct {
	listener
	ExpiresOn []string `json:"certificate_expires_on"`
}

func (c *call) fail(v verdict) (any, error) {
	v.Status = "failed"
	return stream(func() { c.writeJSON(http.StatusServiceUnavailable, v) }), nil
}

// pass fails after all if the broker is closed.
func (c *call) pass(v verdict) (any, error) {
	if err := c.closed(); err != nil {
		return c.fail(verdict{Reason: problemOf(err).Reason})
	}
	v.Status = "ok"
	return v, nil
}

func (c *call) closed() error {
	if _, err := c.broker.VirtualHost(warren.DefaultVirtualHost); errors.Is(err, warren.ErrClosed) {
		return err
	}
	return nil
}

// checkOpen is every check that one open node cannot fail.
func (c *call) checkOpen() (any, error) { return c.pass(verdict{}) }

func (c *call) checkQuorum() (any, error) { return c.pass(verdict{Reason: "single node cluster"}) }

func (c *call) checkAlarms() (any, error) {
	if c.broker.Totals().Blocked {
		return c.fail(verdict{Reason: "resource alarm(s) in effect: publishers are blocked"})
	}
	return c.checkOpen()
}

const noListener = "No active listener"

func (c *call) checkPort() (any, error) {
	port, err := strconv.Atoi(c.part("port"))
	if err != nil {
		return nil, badRequest("Invalid port")
	}
	var ports []int
	for _, l := range c.listeners() {
		ports = append(ports, l.Port)
	}
	if !slices.Contains(ports, port) {
		return c.fail(verdict{Reason: noListener, Missing: port, Ports: ports})
	}
	return c.pass(verdict{Port: port})
}

var protocolAliases = map[string]string{
	"amqp091": "amqp", "amqp0.9.1": "amqp", "amqp0-9-1": "amqp", "amqp0_9_1": "amqp", "amqps": "amqp/ssl",
	"http_api": "http", "management": "http", "management_ui": "http", "ui": "http",
}

func (c *call) checkProtocols() (any, error) {
	var served, missing []string
	for _, l := range c.options.Listeners {
		served = append(served, l.Protocol)
	}
	slices.Sort(served)
	served = slices.Compact(served)
	for wanted := range strings.SplitSeq(strings.ToLower(c.part("protocols")), ",") {
		wanted = cmp.Or(protocolAliases[wanted], wanted)
		if !slices.Contains(served, wanted) {
			missing = append(missing, wanted)
		}
	}
	if missing != nil {
		return c.fail(verdict{Reason: noListener, Missing: missing, Protocols: served})
	}
	return c.pass(verdict{Protocols: served})
}

var daysIn = map[string]int{"days": 1, "weeks": 7, "months": 30, "years": 365}

func (c *call) checkCertificates() (any, error) {
	count, err := strconv.ParseUint(c.part("within"), 10, 16)
	days := daysIn[c.part("unit")]
	if err != nil || days == 0 {
		return nil, badRequest("the time must be a whole number of days, weeks, months or years")
	}
	deadline := time.Now().AddDate(0, 0, int(count)*days)
	var found []expired
	for i, l := range c.listeners() {
		var dates []string
		for _, certificate := range c.options.Listeners[i].Certificates {
			if certificate.NotAfter.Before(deadline) {
				dates = append(dates, certificate.NotAfter.UTC().Format(time.DateTime))
			}
		}
		if dates != nil {
			found = append(found, expired{l, dates})
		}
	}
	if found != nil {
		return c.fail(verdict{Reason: "Certificates expiring", Expired: found})
	}
	return c.checkOpen()
}
