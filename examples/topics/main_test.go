package main

func Example() {
	main()
	// Output:
	// orange: quick.orange.rabbit
	// orange: quick.orange.fox
	// lazy or rabbit: quick.orange.rabbit
	// lazy or rabbit: lazy.grey.rabbit
	// lazy or rabbit: lazy
}
