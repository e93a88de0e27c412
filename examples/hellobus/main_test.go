package main

func Example() {
	main()
	// Output:
	// invoice for order 42
}
