package peerstore

import (
	"errors"
	"fmt"
	"math"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Bounds on a validator set.
const (
	// MaxValidators is the size of the largest validator set.
	MaxValidators = 4096
	// MaxNameSize is the length in bytes of the longest validator name.
	MaxNameSize = 256
	// MaxTotalWeight is the most that the weights of a set add up to, so twice a total fits a uint64.
	MaxTotalWeight = math.MaxInt64
)

// ErrInvalidSet is returned for a validator set that breaks a rule of CheckValidators.
var ErrInvalidSet = errors.New("invalid validator set")

// Validator is one member of a validator set.
type Validator struct {
	Key Key
	// Name is an optional label. It need not be unique.
	Name string
	// Peer is an optional pin: the node that speaks for Key, in place of a
	// signed binding. It counts once that node's own card claims Key.
	Peer peer.ID
	// Weight is an optional voting power. A validator without one counts as 1.
	Weight uint64
}

// CheckValidators reports whether set can be a validator set: each member has
// a key, no key appears twice, and the weights are within MaxTotalWeight. A peer
// may be pinned to several keys, or one validator could spoil a whole set; that
// peer's card then picks one.
func CheckValidators(set []Validator) error {
	if len(set) > MaxValidators {
		return fmt.Errorf("%w: it has %d validators, and the most is %d", ErrInvalidSet, len(set), MaxValidators)
	}
	keys := make(map[Key]int, len(set))
	room := uint64(MaxTotalWeight)
	for i, v := range set {
		n, weight := i+1, max(1, v.Weight)
		switch {
		case v.Key.IsZero():
			return fmt.Errorf("%w: validator %d has no key", ErrInvalidSet, n)
		case keys[v.Key] != 0:
			return fmt.Errorf("%w: validators %d and %d have the same key %s: remove one", ErrInvalidSet, keys[v.Key], n, v.Key.Short())
		case len(v.Name) > MaxNameSize || !utf8.ValidString(v.Name):
			return fmt.Errorf("%w: the name of validator %d must be UTF-8 of at most %d bytes", ErrInvalidSet, n, MaxNameSize)
		case weight > room:
			return fmt.Errorf("%w: with validator %d the weights add up to more than %d: divide them all by one number", ErrInvalidSet, n, uint64(MaxTotalWeight))
		}
		keys[v.Key], room = n, room-weight
		if v.Peer == "" {
			continue
		}
		if _, err := peer.IDFromBytes([]byte(v.Peer)); err != nil {
			return fmt.Errorf("%w: the pin of validator %d is not a peer ID: %w", ErrInvalidSet, n, err)
		}
	}
	return nil
}
