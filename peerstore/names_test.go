package peerstore_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestANameStandsForExactlyOneKey(t *testing.T) {
	a, b, outside := schemeKey(t, "x:0a"), schemeKey(t, "x:0b"), schemeKey(t, "x:ff")
	set := []peerstore.Validator{
		{Key: a, Name: "team: a"}, {Key: b, Name: a.String()}, {Key: schemeKey(t, "x:01")},
		{Key: schemeKey(t, "x:02"), Name: "twin"}, {Key: schemeKey(t, "x:03"), Name: "twin"},
	}
	for given, want := range map[string]peerstore.Key{"team: a": a, a.String(): a, "X:0B": b, outside.String(): outside} {
		got, err := peerstore.Resolve(set, given)
		require.NoError(t, err)
		require.Equal(t, want, got, given)
	}
	for given, want := range map[string]error{
		"twin": peerstore.ErrAmbiguousName, "nobody": peerstore.ErrUnknownName, "": peerstore.ErrUnknownName, "ed25519:00": peerstore.ErrInvalidKey,
	} {
		_, err := peerstore.Resolve(set, given)
		require.ErrorIs(t, err, want, given)
	}
}
