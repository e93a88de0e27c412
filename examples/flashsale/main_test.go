package main

func Example() {
	main()
	// Output:
	// buyer 5 is turned away
	// buyer 6 is turned away
	// buyer 1 checks out
	// buyer 2 checks out
	// buyer 3 checks out
	// buyer 4 checks out
}
