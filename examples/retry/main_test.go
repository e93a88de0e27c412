package main

func Example() {
	main()
	// Output:
	// attempt 1 to charge the card: the bank is busy
	// attempt 2 to charge the card: the bank is busy
	// attempt 3 to charge the card: done
}
