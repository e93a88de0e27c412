package rabbit

// Node stands where RabbitMQ names the member of a cluster.
const Node = "warren"
