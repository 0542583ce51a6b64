// Package flow sends items to one peer under flow control.
//
// [Sender] and [Receiver] are the rules: a bounded ledger of what is on the
// way, with no socket, clock or goroutine. [Writer] and [Reader] run them over
// a libp2p stream, and both lanes and logs use that stream.
//
// Two signals travel back to a Writer. A receipt says that bytes are in the
// reader's memory: it frees the ledger and times the path for the [Pacer]. A
// credit follows what the application has consumed, so a slow consumer slows
// its sender while the stream itself is always read. A receipt never means
// that anything was processed or stored, and nothing is sent twice: after a
// break, the application opens a new stream at a position that it has checked.
//
// A [Budget] bounds the memory of all of a node's streams together.
package flow
