package main

func Example() {
	main()
	// Output:
	// mailer: hazel signed up
	// mailer: clover signed up
	// analytics: hazel signed up
	// analytics: clover signed up
}
