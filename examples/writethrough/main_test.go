package main

func Example() {
	main()
	// Output:
	//     database: UPSERT 1 Ada L.
	// saved: Ada L., revision 2
	// a hit, with the database's revision: Ada L., revision 2
	//     database: DELETE 1
	//     database: SELECT [1]
	// after Destroy: error: levee: not found: sql: no rows in result set
}
