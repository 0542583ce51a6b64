// Package node runs a whole Foggara node: a libp2p host on QUIC and TCP with
// every protocol on it, discovery, a home directory, the control API and metrics.
//
// A node contacts only what its configuration leads to, never overwrites a key
// or a file that a person wrote, and leaves no goroutine after Close. The package
// only assembles: what messages, heads and logs promise is in their own packages.
// It does no NAT traversal, and runs no consensus.
package node
