// Package foggarav1 holds the messages of the daemon's control API. The
// clients and handlers are in [github.com/foggara/foggara/api/foggara/v1/foggarav1connect].
//
// Both are generated from the .proto files in this directory, which are the
// reference for clients in other languages. Within v1, fields and calls are
// added but never removed or renumbered.
package foggarav1
