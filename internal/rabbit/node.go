package rabbit

// Node stands where RabbitMQ names the member of a cluster.
const Node = "warren"

// ClusterName is the global parameter that holds the name of a cluster.
const ClusterName = "cluster_name"
