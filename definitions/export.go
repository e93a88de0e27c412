package definitions

import (
	"encoding/json"
	"io"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frontend"
	"github.com/warren/warren/internal/rabbit"
	"github.com/warren/warren/internal/record"
	"github.com/warren/warren/internal/version"
)

type export struct {
	RabbitVersion   string `json:"rabbit_version"`
	RabbitMQVersion string `json:"rabbitmq_version"`
	ProductName     string `json:"product_name"`
	ProductVersion  string `json:"product_version"`
	Format          string `json:"rabbitmq_definition_format"`
	OriginalName    string `json:"original_vhost_name,omitempty"`

	Users            []record.User             `json:"users,omitzero"`
	VirtualHosts     []record.VirtualHost      `json:"vhosts,omitzero"`
	Permissions      []record.Permissions      `json:"permissions,omitzero"`
	TopicPermissions []record.TopicPermissions `json:"topic_permissions,omitzero"`
	GlobalParameters []record.GlobalParameter  `json:"global_parameters,omitzero"`
	Parameters       []parameter               `json:"parameters"`
	Policies         []record.Policy           `json:"policies"`
	Queues           []record.Queue            `json:"queues"`
	Exchanges        []record.Exchange         `json:"exchanges"`
	Bindings         []record.Binding          `json:"bindings"`
}

func newExport(release *rabbit.Release, format string) *export {
	return &export{
		RabbitVersion: release.Version, RabbitMQVersion: release.Version, ProductName: "Warren", ProductVersion: version.Warren(),
		Format: format, Parameters: []parameter{}, Policies: []record.Policy{},
		Queues: []record.Queue{}, Exchanges: []record.Exchange{}, Bindings: []record.Binding{},
	}
}

// Export writes all of b's definitions, password hashes included, in a form that
// RabbitMQ imports. Exclusive and server-named queues are left out.
func Export(b *warren.Broker, w io.Writer) error {
	e := newExport(releaseOf(b), "cluster")
	e.Users, e.VirtualHosts, e.Permissions = []record.User{}, []record.VirtualHost{}, []record.Permissions{}
	for _, u := range b.Users() {
		e.Users = append(e.Users, record.FromUser(u, b.UserLimits(u.Name)))
	}
	for _, p := range b.Permissions() {
		e.Permissions = append(e.Permissions, record.FromPermissions(p))
	}
	e.TopicPermissions, e.GlobalParameters = []record.TopicPermissions{}, record.GlobalParameters(b)
	for _, p := range b.TopicPermissions() {
		e.TopicPermissions = append(e.TopicPermissions, record.FromTopicPermissions(p))
	}
	for _, v := range b.VirtualHosts() {
		info := v.Info()
		e.VirtualHosts = append(e.VirtualHosts, record.FromVirtualHost(info.Name, info.VirtualHostOptions))
		if err := e.add(info, v.Limits(), info.Name); err != nil {
			return err
		}
	}
	return e.write(w)
}

// ExportVirtualHost is [Export] for what is in one virtual host. No object names
// it, so the result can be imported into any other.
func ExportVirtualHost(v *warren.VirtualHost, w io.Writer) error {
	e := newExport(rabbit.ReleaseNamed(frontend.Management.Release(v)), "single_virtual_host")
	e.OriginalName = v.Name()
	if err := e.add(v.Info(), v.Limits(), ""); err != nil {
		return err
	}
	return e.write(w)
}

func (e *export) add(v warren.VirtualHostInfo, limits warren.Limits, vhost string) error {
	if len(limits) > 0 {
		value, _ := json.Marshal(limits) // names and numbers
		e.Parameters = append(e.Parameters, parameter{record.Place{VirtualHost: vhost}, vhostLimits, "limits", value})
	}
	for _, p := range v.Policies {
		if !p.Operator {
			e.Policies = append(e.Policies, record.FromPolicy(vhost, p))
			continue
		}
		unnamed := record.FromPolicy("", p)
		unnamed.Name = ""
		value, err := json.Marshal(unnamed)
		if err != nil {
			return err
		}
		e.Parameters = append(e.Parameters, parameter{record.Place{VirtualHost: vhost}, operatorPolicy, p.Name, value})
	}
	exported := map[string]bool{}
	for _, q := range v.Queues {
		if !q.Exclusive && !strings.HasPrefix(q.Name, reservedPrefix) {
			exported[q.Name] = true
			e.Queues = append(e.Queues, record.FromQueue(vhost, &q))
		}
	}
	for _, x := range v.Exchanges {
		if x.Name != "" && !strings.HasPrefix(x.Name, reservedPrefix) {
			e.Exchanges = append(e.Exchanges, record.FromExchange(vhost, &x))
		}
	}
	for _, b := range v.Bindings {
		if b.ToExchange || exported[b.Destination] {
			e.Bindings = append(e.Bindings, record.FromBinding(vhost, b))
		}
	}
	return nil
}

func (e *export) write(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(e)
}
