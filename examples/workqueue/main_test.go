package main

func Example() {
	main()
	// Output:
	// hazel starts: encode a film
	// clover does: crop a photo
	// clover does: send a receipt
	// clover does: sign a form
	// hazel finishes: encode a film
}
