// Package direct carries streams and requests to one peer: a validator named by
// its key, or any member named by its peer ID.
//
// A stream is a [net.Conn], so net/http, gRPC and RPC libraries run on it. It
// rides on two flow streams: left unread it stops only itself, and in the bulk
// lane it is paced so that it delays no vote. A request is one payload and one
// reply, and cancelling it cancels its handler.
//
// Listeners and handlers serve validators only, unless [ForMembers] opens them.
// Anyone who knows the network's name can be a member.
//
// Nothing is retried: a request runs at most once, and a stream ends with its
// connection.
package direct
