module github.com/warren/warren/examples/protobuf

go 1.25.0

require (
	github.com/rabbitmq/amqp091-go v1.17.0
	github.com/warren/warren v0.0.0
	github.com/stretchr/testify v1.12.1
	google.golang.org/protobuf v1.36.12
)

require (
	github.com/google/btree v1.1.3 // indirect
	go.yaml.in/yaml/v3 v3.0.5 // indirect
)

replace github.com/warren/warren => ../..
