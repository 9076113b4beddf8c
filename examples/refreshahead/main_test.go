package main

func Example() {
	main()
	// Output:
	//     database: SELECT [1]
	// a miss: Ada, revision 1
	//     database: UPSERT 1 Ada L.
	//     database: SELECT [1]
	// refreshed: Ada L., revision 2
	// reads that waited for the database: 1
}
