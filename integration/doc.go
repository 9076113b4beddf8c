// Package integration has levee's black-box tests: write-behind with real Redis, real
// PostgreSQL and crashing processes, installation into a new module, and the links and
// test names in the docs. It is a separate module to keep the database driver out of
// levee's dependencies.
package integration
