package peerstore

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckValidators(t *testing.T) {
	a, b, id := newSigner().Key(), newSigner().Key(), newNode().id
	require.NoError(t, CheckValidators(nil))
	require.NoError(t, CheckValidators([]Validator{{Key: a, Peer: id}, {Key: b, Peer: id}}))
	for cause, set := range map[string][]Validator{
		"divide them":   {{Key: a, Weight: MaxTotalWeight}, {Key: b}},
		"no key":        {{Name: "a"}},
		"1 and 3":       {{Key: a}, {Key: b}, {Key: a}},
		"not a peer ID": {{Key: a, Peer: "text"}},
		"UTF-8":         {{Key: a, Name: "\xff"}},
		"the most is":   make([]Validator, MaxValidators+1),
	} {
		err := CheckValidators(set)
		require.ErrorIs(t, err, ErrInvalidSet)
		require.ErrorContains(t, err, cause)
	}
}
