package pubsub

// The tests are in an external package because they import conn, which imports pubsub.
var Dispatch = dispatch
