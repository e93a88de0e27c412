package main

func Example() {
	main()
	// Output:
	// reply 1: CARROT
	// reply 2: CLOVER
	// server stopped: context canceled
}
