package main

func Example() {
	main()
	// Output:
	// hall has 3 jobs
	// studio has 3 jobs
}
