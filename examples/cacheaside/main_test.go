package main

func Example() {
	main()
	// Output:
	//     database: SELECT [1]
	// a miss: Ada, revision 1
	// a hit: Ada, revision 1
	//     database: UPSERT 1 Ada L.
	//     database: SELECT [1]
	// after Save, a miss: Ada L., revision 2
	//     database: DELETE 1
	//     database: SELECT [1]
	// after a manual write: error: levee: not found: sql: no rows in result set
}
