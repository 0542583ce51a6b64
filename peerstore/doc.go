// Package peerstore knows which libp2p peer speaks for which validator key.
//
// A validator key consents by signing a [Binding], or by being pinned in the
// validator set. The node consents by signing a card that claims the key. The
// [Registry] holds the rules that turn these into one peer per key and one key
// per peer, and does no I/O. The [Store] drives it with a lock, a clock and a
// file, and hands out immutable [View] snapshots.
//
// The package needs no validator's private key, opens no connection, and does
// not decide who is in the validator set.
package peerstore
