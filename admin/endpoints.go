package admin

import (
	"net/http"
	"slices"
	"strings"
)

var endpoints = []endpoint{
	on("GET /metrics", monitoring, (*call).metrics),

	on("GET /api/overview", management, (*call).overview),
	on("GET /api/whoami", management, (*call).whoAmI),
	on("GET /api/aliveness-test/{vhost}", management, (*call).checkOpen),
	on("GET /api/health/checks/alarms", management, (*call).checkAlarms),
	on("GET /api/health/checks/local-alarms", management, (*call).checkAlarms),
	on("GET /api/health/checks/virtual-hosts", management, (*call).checkOpen),
	on("GET /api/health/checks/is-in-service", management, (*call).checkOpen),
	on("GET /api/health/checks/ready-to-serve-clients", management, (*call).checkOpen),
	on("GET /api/health/checks/below-node-connection-limit", management, (*call).checkOpen),
	on("GET /api/health/checks/metadata-store/initialized", management, (*call).checkOpen),
	on("GET /api/health/checks/metadata-store/initialized/with-data", management, (*call).checkOpen),
	on("GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", management, (*call).checkOpen),
	on("GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}", management, (*call).checkOpen),
	on("GET /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}", management, (*call).checkOpen),
	on("GET /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}", management, (*call).checkOpen),
	on("GET /api/health/checks/node-is-quorum-critical", management, (*call).checkQuorum),
	on("GET /api/health/checks/port-listener/{port}", management, (*call).checkPort),
	on("GET /api/health/checks/protocol-listener/{protocols}", management, (*call).checkProtocols),
	on("GET /api/health/checks/certificate-expiration/{within}/{unit}", management, (*call).checkCertificates),
	on("GET /api/healthchecks/node", monitoring, (*call).checkOpen),

	on("GET /api/version", management, (*call).version),
	on("GET /api/nodes", monitoring, (*call).listNodes),
	on("GET /api/nodes/{node}", monitoring, (*call).getNode),
	on("GET /api/cluster-name", management, (*call).getClusterName),
	on("PUT /api/cluster-name", administrator, (*call).putClusterName),
	on("GET /api/feature-flags", management, (*call).listFeatureFlags),
	on("PUT /api/feature-flags/{name}/enable", administrator, (*call).enableFeatureFlag),
	on("GET /api/deprecated-features", management, (*call).listDeprecatedFeatures),
	on("GET /api/deprecated-features/used", management, (*call).listUsedDeprecatedFeatures),
	on("GET /api/global-parameters", policymaker, (*call).listGlobalParameters),
	on("GET /api/global-parameters/{name}", policymaker, (*call).getGlobalParameter),
	on("PUT /api/global-parameters/{name}", policymaker, (*call).putGlobalParameter),
	on("DELETE /api/global-parameters/{name}", policymaker, (*call).deleteGlobalParameter),

	on("GET /api/definitions", administrator, (*call).exportDefinitions),
	on("POST /api/definitions", administrator, (*call).importDefinitions),
	on("GET /api/definitions/{vhost}", administrator, (*call).exportDefinitions),
	on("POST /api/definitions/{vhost}", administrator, (*call).importDefinitions),

	on("GET /api/vhosts", management, (*call).listVirtualHosts),
	on("GET /api/vhosts/{vhost}", administrator, (*call).getVirtualHost),
	on("PUT /api/vhosts/{name}", administrator, (*call).putVirtualHost),
	on("DELETE /api/vhosts/{vhost}", administrator, (*call).deleteVirtualHost),
	on("GET /api/vhosts/{vhost}/permissions", administrator, (*call).listPermissions),
	on("GET /api/vhosts/{vhost}/topic-permissions", administrator, (*call).listTopicPermissions),
	on("GET /api/vhosts/{vhost}/connections", management, (*call).listConnections),
	on("GET /api/vhosts/{vhost}/channels", management, (*call).listChannels),

	on("GET /api/exchanges", management, (*call).listExchanges),
	on("GET /api/exchanges/{vhost}", management, (*call).listExchanges),
	on("GET /api/exchanges/{vhost}/{exchange}", management, (*call).getExchange),
	on("PUT /api/exchanges/{vhost}/{exchange}", management, (*call).putExchange),
	on("DELETE /api/exchanges/{vhost}/{exchange}", management, (*call).deleteExchange),
	on("POST /api/exchanges/{vhost}/{exchange}/publish", management, (*call).publish),
	on("POST /api/exchanges/{vhost}//publish", management, (*call).publish),
	on("GET /api/exchanges/{vhost}/{exchange}/bindings/source", management, (*call).listBindings),
	on("GET /api/exchanges/{vhost}/{to-exchange}/bindings/destination", management, (*call).listBindings),

	on("GET /api/queues", management, (*call).listQueues),
	on("GET /api/queues/detailed", management, (*call).listQueues),
	on("GET /api/queues/{vhost}", management, (*call).listQueues),
	on("GET /api/queues/{vhost}/{queue}", management, (*call).getQueue),
	on("PUT /api/queues/{vhost}/{queue}", management, (*call).putQueue),
	on("DELETE /api/queues/{vhost}/{queue}", management, (*call).deleteQueue),
	on("DELETE /api/queues/{vhost}/{queue}/contents", management, (*call).purge),
	on("POST /api/queues/{vhost}/{queue}/get", management, (*call).getMessages),
	on("GET /api/queues/{vhost}/{queue}/bindings", management, (*call).listBindings),

	on("GET /api/bindings", management, (*call).listBindings),
	on("GET /api/bindings/{vhost}", management, (*call).listBindings),
	on("GET /api/bindings/{vhost}/e/{exchange}/q/{queue}", management, (*call).listBindings),
	on("POST /api/bindings/{vhost}/e/{exchange}/q/{queue}", management, (*call).bind),
	on("GET /api/bindings/{vhost}/e/{exchange}/q/{queue}/{key}", management, (*call).getBinding),
	on("DELETE /api/bindings/{vhost}/e/{exchange}/q/{queue}/{key}", management, (*call).unbind),
	on("GET /api/bindings/{vhost}/e/{exchange}/e/{to-exchange}", management, (*call).listBindings),
	on("POST /api/bindings/{vhost}/e/{exchange}/e/{to-exchange}", management, (*call).bind),
	on("GET /api/bindings/{vhost}/e/{exchange}/e/{to-exchange}/{key}", management, (*call).getBinding),
	on("DELETE /api/bindings/{vhost}/e/{exchange}/e/{to-exchange}/{key}", management, (*call).unbind),

	on("GET /api/policies", management, ordinaryPolicies.list),
	on("GET /api/policies/{vhost}", management, ordinaryPolicies.list),
	on("GET /api/policies/{vhost}/{name}", management, ordinaryPolicies.get),
	on("PUT /api/policies/{vhost}/{name}", policymaker, ordinaryPolicies.put),
	on("DELETE /api/policies/{vhost}/{name}", policymaker, ordinaryPolicies.delete),
	on("GET /api/operator-policies", management, operatorPolicies.list),
	on("GET /api/operator-policies/{vhost}", management, operatorPolicies.list),
	on("GET /api/operator-policies/{vhost}/{name}", management, operatorPolicies.get),
	on("PUT /api/operator-policies/{vhost}/{name}", administrator, operatorPolicies.put),
	on("DELETE /api/operator-policies/{vhost}/{name}", administrator, operatorPolicies.delete),

	on("GET /api/users", administrator, (*call).listUsers),
	on("GET /api/users/without-permissions", administrator, (*call).listUsersWithoutPermissions),
	on("POST /api/users/bulk-delete", administrator, (*call).deleteUsers),
	on("GET /api/users/{user}", administrator, (*call).getUser),
	on("PUT /api/users/{user}", administrator, (*call).putUser),
	on("DELETE /api/users/{user}", administrator, (*call).deleteUser),
	on("GET /api/users/{user}/permissions", administrator, (*call).listPermissions),
	on("GET /api/permissions", administrator, (*call).listPermissions),
	on("GET /api/permissions/{vhost}/{user}", administrator, (*call).getPermissions),
	on("PUT /api/permissions/{name}/{user}", administrator, (*call).putPermissions),
	on("DELETE /api/permissions/{vhost}/{user}", administrator, (*call).deletePermissions),
	on("GET /api/users/{user}/topic-permissions", administrator, (*call).listTopicPermissions),
	on("GET /api/topic-permissions", administrator, (*call).listTopicPermissions),
	on("GET /api/topic-permissions/{vhost}/{user}", administrator, (*call).getTopicPermissions),
	on("PUT /api/topic-permissions/{name}/{user}", administrator, (*call).putTopicPermissions),
	on("DELETE /api/topic-permissions/{vhost}/{user}", administrator, (*call).deleteTopicPermissions),
	on("DELETE /api/topic-permissions/{vhost}/{user}/{exchange}", administrator, (*call).deleteTopicPermissions),

	on("GET /api/vhost-limits", management, (*call).listVirtualHostLimits),
	on("GET /api/vhost-limits/{vhost}", management, (*call).listVirtualHostLimits),
	on("PUT /api/vhost-limits/{vhost}/{limit}", administrator, (*call).putVirtualHostLimit),
	on("DELETE /api/vhost-limits/{vhost}/{limit}", administrator, (*call).deleteVirtualHostLimit),
	on("GET /api/user-limits", management, (*call).listUserLimits),
	on("GET /api/user-limits/{user}", management, (*call).listUserLimits),
	on("PUT /api/user-limits/{user}/{limit}", administrator, (*call).putUserLimit),
	on("DELETE /api/user-limits/{user}/{limit}", administrator, (*call).deleteUserLimit),

	on("GET /api/connections", management, (*call).listConnections),
	on("GET /api/connections/username/{user}", management, (*call).listUserConnections),
	on("DELETE /api/connections/username/{user}", management, (*call).closeUserConnections),
	on("GET /api/connections/{connection}", management, (*call).getConnection),
	on("DELETE /api/connections/{connection}", management, (*call).closeConnection),
	on("GET /api/connections/{connection}/channels", management, (*call).listChannels),
	on("GET /api/channels", management, (*call).listChannels),
	on("GET /api/channels/{name}", management, (*call).getChannel),
	on("GET /api/consumers", management, (*call).listConsumers),
	on("GET /api/consumers/{vhost}", management, (*call).listConsumers),

	// What RabbitMQ does not have.
	on("GET /api/warren/bus/groups", management, (*call).listGroups),
	on("GET /api/warren/bus/groups/{group}/parked", management, (*call).listParked),
	on("POST /api/warren/bus/groups/{group}/replay", management, (*call).replayParked),
	on("POST /api/warren/bus/groups/{group}/discard", management, (*call).discardParked),
	on("GET /api/warren/session", management, (*call).session),
	on("GET /api/warren/summary/{vhost}", management, (*call).summary),
	on("GET /api/warren/connections/{vhost}", management, (*call).searchConnections),
	on("GET /api/warren/holders/{vhost}/{queue}", management, (*call).listHolders),
	on("GET /api/warren/streams/{vhost}", management, (*call).listStreams),
	on("GET /api/warren/topology/{vhost}", management, (*call).topology),
	on("GET /api/warren/topology/{vhost}/mermaid", management, (*call).mermaid),
	on("GET /api/warren/route/{vhost}/{exchange}", management, (*call).route),
	on("GET /api/warren/hops/{vhost}/{exchange}", management, (*call).hops),
	on("POST /api/warren/publish/{vhost}/{exchange}", management, (*call).publishAndReport),
	on("GET /api/warren/peek/{vhost}/{queue}", management, (*call).peek),
	on("GET /api/warren/peek/{vhost}/{queue}/{message}", management, (*call).peekBody),
	on("POST /api/warren/discard/{vhost}/{queue}", management, (*call).discard),
	on("POST /api/warren/replay/{vhost}/{queue}", management, (*call).replay),
	on("POST /api/warren/backup", administrator, (*call).backup),
	on("GET /api/warren/tail/{vhost}", management, (*call).tail),

	on("POST /api/warren/faults/drop", administrator, fault((*call).drop)),
	on("POST /api/warren/faults/restart", administrator, fault((*call).restart)),
	on("POST /api/warren/faults/block", administrator, fault((*call).block)),
	on("DELETE /api/warren/faults/block", administrator, fault((*call).unblock)),
	on("POST /api/warren/faults/nack", administrator, fault((*call).nack)),
	on("POST /api/warren/faults/redeliver/{vhost}/{queue}", administrator, fault((*call).redeliver)),
	on("POST /api/warren/faults/cancel/{vhost}/{queue}", administrator, fault((*call).cancel)),
	on("DELETE /api/warren/faults", administrator, fault((*call).clearFaults)),
	on("POST /api/warren/reset", administrator, fault((*call).reset)),
}

// endpoint is one method on one path, in which {braces} name a part.
type endpoint struct {
	method string
	path   []string
	tag    userTag
	serve  func(*call) (any, error)
}

func on(pattern string, least userTag, serve func(*call) (any, error)) endpoint {
	method, path, _ := strings.Cut(pattern, " /")
	return endpoint{method, strings.Split(path, "/"), least, serve}
}

func (e endpoint) matches(path []string) bool {
	return slices.EqualFunc(e.path, path, func(wanted, got string) bool {
		return wanted == got || strings.HasPrefix(wanted, "{") && got != ""
	})
}

func (e endpoint) run(c *call, path []string) (any, error) {
	if !c.has(e.tag) {
		return nil, notAuthorised("Not " + string(e.tag) + " user")
	}
	for i, part := range e.path {
		if name, named := strings.CutPrefix(part, "{"); named {
			c.parts = append(c.parts, strings.TrimSuffix(name, "}"), path[i])
		}
	}
	if name := c.part("vhost"); name != "" {
		if !c.mayEnter(name) {
			return nil, notAuthorised("User not authorised to access virtual host")
		}
		var err error
		if c.vhost, err = c.broker.VirtualHost(name); err != nil {
			return nil, err
		}
	}
	if e.method == http.MethodGet {
		return e.read(c)
	}
	return c.render(e.serve(c))
}

// read serves a GET. Its answer may be as large as the broker, and nothing is
// lost if it is refused.
func (e endpoint) read(c *call) (any, error) {
	if !c.limits.rendering.acquire(c.r.Context()) {
		return nil, busy("requests")
	}
	defer c.limits.rendering.release()
	result, err := c.render(e.serve(c))
	if d, ok := result.(document); ok && len(d.content) > smallSize {
		size := len(d.content)
		if !c.limits.reserveAnswer(size) {
			return nil, busy("large answers")
		}
		c.atEnd(func() { c.limits.releaseAnswer(size) })
	}
	return result, err
}
