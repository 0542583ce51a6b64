// Package statement is what peerstore and membership share in order to spread
// cards and bindings. It keeps that plumbing out of peerstore's public API.
package statement

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

// IDSize is the length of an ID.
const IDSize = 16

// ID is the start of the SHA-256 of a card's or a binding's signed part.
type ID [IDSize]byte

// KeyHash stands for a validator key where many are listed: the first 8 bytes,
// big-endian, of the SHA-256 of its scheme:hex form.
type KeyHash uint64

// Statement is a card, or a binding that no held card carries.
type Statement struct {
	ID ID
	// Key is the key that it claims or binds.
	Key KeyHash
	// Peer is a card's signer. It is empty for a binding.
	Peer peer.ID
	// Data is the wire form; a binding's starts with 0xff. Do not change it.
	Data []byte
}

// Interest says which statements a node wants.
type Interest struct {
	// Keys are sorted, and shared: do not change them.
	Keys []KeyHash
	// All asks for the statements of every other key too.
	All bool
}

// Covers reports whether key's statements are wanted.
func (i Interest) Covers(key KeyHash) bool {
	_, found := slices.BinarySearch(i.Keys, key)
	return i.All || found
}

// Equal reports whether the two are the same.
func (i Interest) Equal(other Interest) bool {
	return i.All == other.All && slices.Equal(i.Keys, other.Keys)
}

// Store is the statements that a peerstore.Store holds.
type Store interface {
	// Interest returns the statements that this node wants: those of its set,
	// the keys in grace and its own key. A node that is not in its own set may
	// be a mere relay between those who are, so it wants all.
	Interest() Interest
	// Changed returns a channel that is closed when the statements or the
	// interest next change.
	Changed() <-chan struct{}
	// Since returns the statements that became news since the call that returned
	// cursor, or all that are held if cursor is 0. It leaves out those that keep
	// refuses; keep may be nil, and must not call the store.
	Since(cursor uint64, keep func(Statement) bool) (statements []Statement, next uint64)
	// Own returns this node's card. Its Data is nil if the node claims no key.
	Own() Statement
	// Missing returns those of ids that name no held statement.
	Missing(ids []ID) []ID
	// Add verifies and takes in a statement that the peer from sent, unless it
	// is old. It returns its ID, and the work that it took without doing anything
	// for the validator set, in Ed25519 signature checks. The caller limits that
	// waste, which is also set beside an error.
	Add(data []byte, from peer.ID) (id ID, waste int, err error)
}

// Handle lets a public type carry a Store without showing it: embedded under an
// unexported name, it adds only an unexported method, which Of calls.
type Handle struct{ store Store }

// NewHandle returns a Handle for store.
func NewHandle(store Store) Handle { return Handle{store} }

func (h Handle) statements() Store { return h.store }

// Of returns the statements of a type that embeds a Handle, as peerstore.Store does.
func Of(holder interface{ statements() Store }) Store { return holder.statements() }
