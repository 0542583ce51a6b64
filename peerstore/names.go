package peerstore

import (
	"errors"
	"fmt"
	"strings"
)

var (
	// ErrUnknownName is returned for a name that no validator of the set has.
	ErrUnknownName = errors.New("no validator is named")
	// ErrAmbiguousName is returned for a name that several validators have.
	ErrAmbiguousName = errors.New("more than one validator is named")
)

// Resolve takes a key as scheme:hex, or the name of one validator of set. A
// well-formed key always means itself, so that no name can stand in its way.
func Resolve(set []Validator, keyOrName string) (Key, error) {
	key, err := ParseKey(keyOrName)
	if err == nil {
		return key, nil
	}
	for _, v := range set {
		if v.Name != keyOrName || v.Name == "" {
			continue
		}
		if !key.IsZero() {
			return Key{}, fmt.Errorf("%w %.80q: give the whole key", ErrAmbiguousName, keyOrName)
		}
		key = v.Key
	}
	switch {
	case !key.IsZero():
		return key, nil
	case strings.Contains(keyOrName, ":"):
		return Key{}, err
	}
	return Key{}, fmt.Errorf("%w %.80q: give a key as scheme:hex, or a name from the set", ErrUnknownName, keyOrName)
}
