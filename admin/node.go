package admin

import (
	"crypto/x509"
	"maps"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/rabbit"
)

const node = rabbit.Node

// Listener is an address on which the program serves the broker. The handler only
// reports it, in the overview and the health checks.
type Listener struct {
	// Protocol is RabbitMQ's name: "amqp", "amqp/ssl", "http" or "https".
	Protocol string
	Address  net.Addr
	// Certificates are those that a TLS listener presents.
	Certificates []*x509.Certificate
}

type listener struct {
	Node     string `json:"node"`
	Protocol string `json:"protocol"`
	Host     string `json:"ip_address"`
	Port     int    `json:"port"`
	TLS      bool   `json:"tls"`
}

func (c *call) listeners() []listener {
	all := []listener{}
	for _, l := range c.options.Listeners {
		host, port := splitAddress(l.Address.String())
		all = append(all, listener{node, l.Protocol, host, port, len(l.Certificates) > 0})
	}
	return all
}

// splitAddress takes an address with no port for a host.
func splitAddress(address string) (host string, port int) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return address, 0
	}
	port, _ = strconv.Atoi(digits)
	return host, port
}

type exchangeType struct {
	Name    warren.ExchangeType `json:"name"`
	Enabled bool                `json:"enabled"`
}

func (c *call) exchangeTypes() (all []exchangeType) {
	builtIn := []warren.ExchangeType{
		warren.Direct, warren.Fanout, warren.Headers, warren.Topic,
		warren.ConsistentHash, "x-delayed-message", warren.LocalRandom, warren.ModulusHash, warren.Random,
	}
	for _, name := range append(builtIn, slices.Sorted(maps.Keys(c.broker.Options().ExchangeTypes))...) {
		all = append(all, exchangeType{name, true})
	}
	return all
}

func (c *call) release() *rabbit.Release { return rabbit.ReleaseNamed(c.broker.Options().Release) }
func (c *call) version() (any, error)    { return c.release().Version, nil }

// nodeInfo has those of RabbitMQ's fields that mean something without Erlang.
type nodeInfo struct {
	Name          string         `json:"name"`
	Type          string         `json:"type"`
	Running       bool           `json:"running"`
	BeingDrained  bool           `json:"being_drained"`
	Partitions    []string       `json:"partitions"`
	ClusterLinks  []string       `json:"cluster_links"`
	Version       string         `json:"rabbitmq_version"`
	ProcessID     string         `json:"os_pid"`
	Processors    int            `json:"processors"`
	Uptime        int64          `json:"uptime"` // in milliseconds
	Memory        int64          `json:"mem_used"`
	MemoryLimit   int            `json:"mem_limit"`
	MemoryAlarm   bool           `json:"mem_alarm"`
	DiskAlarm     bool           `json:"disk_free_alarm"`
	RatesMode     string         `json:"rates_mode"`
	ExchangeTypes []exchangeType `json:"exchange_types"`
}

func (c *call) nodes() []nodeInfo {
	if !c.allows("node", node) {
		return nil
	}
	t := c.broker.Totals()
	return []nodeInfo{{
		Name: node, Type: "disc", Running: c.closed() == nil, Partitions: []string{}, ClusterLinks: []string{}, Version: c.release().Version,
		ProcessID: strconv.Itoa(os.Getpid()), Processors: runtime.NumCPU(), Uptime: time.Since(c.started).Milliseconds(),
		Memory: t.Memory, MemoryLimit: c.broker.Options().MemoryLimit, MemoryAlarm: t.Blocked && !t.LowOnDisk, DiskAlarm: t.LowOnDisk,
		RatesMode: ratesMode, ExchangeTypes: c.exchangeTypes(),
	}}
}

func (c *call) listNodes() (any, error) { return c.nodes(), nil }
func (c *call) getNode() (any, error)   { return only(c.nodes(), nil) }
