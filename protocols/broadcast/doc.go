// Package broadcast carries consensus messages to validators named by public key.
//
// Each pair of validators keeps one peering, with a flow-controlled stream for
// each lane and direction. The package promises:
//
//   - A send never blocks, unless it is SendWait, and never calls back into the caller.
//   - Per sender and lane, messages arrive in order, at most once and without
//     gaps, with the sender's verified key. Lanes are not ordered against each other.
//   - An accepted message is lost only if its peering ends, which a [Watcher]
//     reports as a Down event.
//   - A slow reader pushes back on its senders, who see [ErrQueueFull].
//
// A [Channel] is a further lane that the application names, with the same
// promises, and a [Listener] gives messages in order with their peerings' events.
//
// It resends nothing, relays nothing, reads no payload and signs no message. A
// sender's key is proven to the receiver only; a message that must convince a
// third party needs a signature of its own.
package broadcast
