package control

import (
	"sync"

	"github.com/foggara/foggara/peerstore"
)

// validators returns a function that copies the set on its first call, which
// a request that names only keys never makes.
func (b Backend) validators() func() []peerstore.Validator {
	return sync.OnceValue(b.Identity.Validators)
}

// resolve takes a key, or the name of a validator in the set.
func resolve(set func() []peerstore.Validator, keyOrName string) (peerstore.Key, error) {
	if key, err := peerstore.ParseKey(keyOrName); err == nil {
		return key, nil
	}
	return peerstore.Resolve(set(), keyOrName)
}

// keyString writes the zero key as the empty string.
func keyString(key peerstore.Key) string {
	if key.IsZero() {
		return ""
	}
	return key.String()
}
