package main

func Example() {
	main()
	// Output:
	// received: Hello, warren!
}
