package main

func Example() {
	main()
	// Output:
	//     database: SELECT [1]
	// one of three callers: Ada, revision 1
	// one of three callers: Ada, revision 1
	// one of three callers: Ada, revision 1
	//     database: SELECT [9]
	// no such user: error: levee: not found: sql: no rows in result set
	// negative entry hit: error: levee: not found: sql: no rows in result set
	//     database: SELECT [2 3]
	// GetMany loads the misses in one query: map[1:{Ada 1} 2:{Brian 1} 3:{Chen 1}]
}
