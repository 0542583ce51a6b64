package secret

import (
	"bytes"
	"encoding/hex"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

func TestAProofCountsOnlyForItsPeersAndItsSide(t *testing.T) {
	keys, made := []Key{New()}, ends{"ab", "c"}
	var sent bytes.Buffer
	require.NoError(t, made.write(&sent, keys, dialer))
	shared, err := made.read(bytes.NewReader(sent.Bytes()), append([]Key{New()}, keys...), dialer)
	require.NoError(t, err)
	require.Equal(t, keys, shared)

	for _, other := range []ends{{"x", "c"}, {"ab", "x"}, {"c", "ab"}, {"a", "bc"}} {
		_, err := other.read(bytes.NewReader(sent.Bytes()), keys, dialer)
		require.ErrorIs(t, err, ErrWrong)
	}
	_, err = made.read(&sent, keys, listener)
	require.ErrorIs(t, err, ErrWrong)
}

// The vector of docs/protocol.md, which Python's hmac made.
func TestTheDocumentedProof(t *testing.T) {
	from, err := peer.Decode("12D3KooWQmxXNNT3YGaH4XDpUuD8cJCrTfJza6y331FGpXM7Th4X")
	require.NoError(t, err)
	to, err := peer.Decode("12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN")
	require.NoError(t, err)
	key := Key(bytes.Repeat([]byte{1}, keySize))
	require.Equal(t, "5152740dd419091127fb6ac38fcee41eb1c20ef61013cd4df298983f222190c6", hex.EncodeToString(ends{from, to}.proof(key, dialer)))
}

func FuzzReadProofs(f *testing.F) {
	f.Add(append([]byte{1}, make([]byte, 32)...))
	keys := []Key{New()}
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := ends{"a", "b"}.read(bytes.NewReader(data), keys, dialer)
		require.Error(t, err)
	})
}
