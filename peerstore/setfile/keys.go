package setfile

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/internal/keytext"
)

// maxSchemePrefix is the longest scheme name. Longer text before a colon is not shown in errors.
const maxSchemePrefix = 32

// candidate is a key that a piece of text can mean.
type candidate struct {
	key      peerstore.Key
	encoding string
	bare     bool // the text names no scheme
}

// oneKey reads text that must have a single reading.
func oneKey(s, scheme string) (peerstore.Key, error) {
	candidates, err := parseKey(strings.TrimSpace(s), scheme)
	if err != nil {
		return peerstore.Key{}, err
	}
	if len(candidates) > 1 {
		return peerstore.Key{}, errors.New("it is a key both as base64 and as base58: write it as scheme:hex")
	}
	return candidates[0].key, nil
}

// parseKey returns at least one candidate, or an error.
func parseKey(s, scheme string) ([]candidate, error) {
	if keytext.IsBech32(s) {
		typed, err := keytext.FromBech32(s)
		if err != nil {
			return nil, err
		}
		key, err := typed.Public()
		return []candidate{{key: key, encoding: "bech32"}}, err
	}
	prefix, rest, named := strings.Cut(s, ":")
	if named = named && len(prefix) <= maxSchemePrefix; named {
		scheme, s = strings.ToLower(strings.TrimSpace(prefix)), strings.TrimSpace(rest)
		if s != rest && !keytext.Known(scheme) {
			return nil, fmt.Errorf("%q is no scheme: write a name and its key without the colon, and a scheme without the space", prefix)
		}
	}
	if strings.ContainsFunc(s, unicode.IsSpace) || strings.ContainsAny(s, ",;") {
		return nil, errNoKey
	}
	var candidates []candidate
	var first error
	for _, reading := range keytext.Readings(s) {
		name := cmp.Or(scheme, keytext.PublicScheme(len(reading.Bytes)))
		if key, ok := keytext.Ethereum(reading.Bytes); ok && (name == "" || name == key.Scheme()) {
			candidates = append(candidates, candidate{key, reading.Encoding, !named})
		} else if name == "" {
			first = cmp.Or(first, fmt.Errorf("as %s it has %d bytes, which fits no built-in scheme: check the key, or name its scheme",
				reading.Encoding, len(reading.Bytes)))
		} else if key, err := peerstore.NewKey(name, reading.Bytes); err != nil {
			first = cmp.Or(first, fmt.Errorf("read as %s: %w", reading.Encoding, err))
		} else {
			candidates = append(candidates, candidate{key, reading.Encoding, !named})
		}
	}
	if candidates == nil {
		return nil, cmp.Or(first, errNoKey)
	}
	return candidates, nil
}

var errNoKey = errors.New("want a whole key in hex, padded base64, base58 or bech32")
