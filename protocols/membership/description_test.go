package membership

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
)

func FuzzDecodeSet(f *testing.F) {
	_, set := newKeys(f, peerstore.Ed25519, 2)
	set[0].Name, set[1].Peer = "first", hosttest.New(f).ID()
	set[0].Weight, set[1].Weight = 3, 7
	decoded, err := decodeSet(encodeSet(set))
	require.NoError(f, err)
	require.Equal(f, set, decoded)
	_, err = decodeSet(bytes.Repeat(encodeSet(set), peerstore.MaxValidators))
	require.ErrorIs(f, err, peerstore.ErrInvalidSet)

	f.Add(encodeSet(set))
	f.Fuzz(func(t *testing.T, data []byte) {
		if set, err := decodeSet(data); err == nil {
			again, err := decodeSet(encodeSet(set))
			require.NoError(t, err)
			require.Equal(t, set, again)
		}
	})
}
