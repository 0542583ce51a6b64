package peerstore_test

import (
	"bytes"
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

var schemeNames = []string{peerstore.Ed25519, peerstore.Secp256k1, peerstore.BLS12381, peerstore.MLDSA65}

func schemeHex(t testing.TB, s string) []byte {
	b, err := hex.DecodeString(s)
	require.NoError(t, err)
	return b
}

func schemeKey(t testing.TB, s string) peerstore.Key {
	key, err := peerstore.ParseKey(s)
	require.NoError(t, err)
	return key
}

func TestEverySchemeVerifiesOnlyWhatItsKeySigned(t *testing.T) {
	msg := []byte("a binding")
	for _, scheme := range schemeNames {
		t.Run(scheme, func(t *testing.T) {
			key, err := peerstore.GenerateKey(scheme)
			require.NoError(t, err)
			other, err := peerstore.GenerateKey(scheme)
			require.NoError(t, err)
			sig, err := key.Sign(msg)
			require.NoError(t, err)
			require.NoError(t, key.Key().Verify(msg, sig))

			flipped := bytes.Clone(sig)
			flipped[len(sig)/2] ^= 1
			for _, bad := range [][]byte{nil, flipped, sig[1:], append(bytes.Clone(sig), 0), make([]byte, len(sig))} {
				require.ErrorIs(t, key.Key().Verify(msg, bad), peerstore.ErrBadSignature)
			}
			require.ErrorIs(t, key.Key().Verify([]byte("another"), sig), peerstore.ErrBadSignature)
			require.ErrorIs(t, other.Key().Verify(msg, sig), peerstore.ErrBadSignature)

			_, err = peerstore.NewKey(scheme, key.Key().Bytes()[1:])
			require.ErrorIs(t, err, peerstore.ErrInvalidKey)
			_, err = peerstore.NewPrivateKey(scheme, key.Secret()[1:])
			require.ErrorIs(t, err, peerstore.ErrInvalidKey)
		})
	}
}

func TestScalarsOutOfRangeAreRefusedNotReduced(t *testing.T) {
	for _, scheme := range []string{peerstore.Secp256k1, peerstore.BLS12381} {
		for _, fill := range []byte{0, 0xff} {
			_, err := peerstore.NewPrivateKey(scheme, bytes.Repeat([]byte{fill}, 32))
			require.ErrorIs(t, err, peerstore.ErrInvalidKey, "%s %x", scheme, fill)
		}
	}
}

// Keys and signatures come from strangers' cards.
func FuzzSchemeVerify(f *testing.F) {
	for i, scheme := range schemeNames {
		key, err := peerstore.GenerateKey(scheme)
		require.NoError(f, err)
		sig, err := key.Sign([]byte("signed"))
		require.NoError(f, err)
		f.Add(uint8(i), key.Key().Bytes(), sig)
	}
	f.Fuzz(func(t *testing.T, which uint8, public, sig []byte) {
		key, err := peerstore.NewKey(schemeNames[int(which)%len(schemeNames)], public)
		if err != nil {
			return
		}
		require.Equal(t, key, schemeKey(t, key.String()), "the canonical form is stable")
		if err := key.Verify([]byte("signed"), sig); err != nil {
			require.ErrorIs(t, err, peerstore.ErrBadSignature)
		}
	})
}
