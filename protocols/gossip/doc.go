// Package gossip carries an application's own messages, such as transactions, among
// all members of a network. They travel as ordinary signed gossipsub messages on a
// topic of the same name, so any libp2p peer can take part.
//
// Gossipsub alone passes a message only between neighbours on its topic. Here a node
// that uses a topic asks the whole network to relay it for a while.
//
// Delivery is best effort: nothing is stored, repeated or ordered, and the package
// does not look at a message or at who wrote it.
package gossip
