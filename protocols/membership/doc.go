// Package membership checks that connected nodes are on the same network, lets
// a new node join by one address, and spreads cards and bindings.
//
// Nodes of different networks refuse each other, and both say why. A peer that
// never speaks this protocol is left alone and is not a member. Membership is
// open: a member is any node that names the network, and proves nothing about
// validator keys, which is the job of package peerstore.
//
// A statement is a card, or a binding that no card carries. It reaches every
// node that wants it and is joined to its source by nodes that want it. A
// validator wants the statements of its own set, and any other node wants all.
// Neighbours offer each other short IDs, so a node normally fetches and verifies
// a statement once however many neighbours it has. An idle connection costs no
// stream, goroutine or timer.
//
// The package dials only when Connect or Fetch is called.
package membership
