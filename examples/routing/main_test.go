package main

func Example() {
	main()
	// Output:
	// warren: exchange 'logs' in vhost '/' routes the key 'debug' to no queue
	// console: [info] backup started
	// console: [warning] disk nearly full
	// console: [error] backup failed
	// pager: [error] backup failed
}
