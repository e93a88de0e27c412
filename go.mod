module github.com/warren/warren

go 1.25.0

require (
	github.com/google/btree v1.1.3 // indirect
	github.com/rabbitmq/amqp091-go v1.17.0 // indirect
	github.com/stretchr/testify v1.12.1 // indirect
	go.etcd.io/bbolt v1.5.0 // indirect
	go.uber.org/goleak v1.3.0 // indirect
	golang.org/x/sys v0.45.0 // indirect
	pgregory.net/rapid v1.3.0 // indirect
)
