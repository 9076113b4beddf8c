package main

func Example() {
	main()
	// Output:
	// after three saves, and no query: Ada L., revision 0
	//     database: UPSERT 1 Ada L.
}
