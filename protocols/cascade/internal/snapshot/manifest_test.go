package snapshot

import (
	"bytes"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// signer returns a function that completes and signs a manifest.
func signer(t testing.TB) func(*Manifest) error {
	key, _, err := crypto.GenerateSecp256k1Key(nil) // it has the longest ID and signature
	require.NoError(t, err)
	id, err := peer.IDFromPrivateKey(key)
	require.NoError(t, err)
	return func(m *Manifest) error {
		m.Term, m.LSN, m.Time, m.Digest = 2, 7, 9, chain.Digest{1}
		return m.Sign(chain.Digest{}, id, key)
	}
}

func TestSignatureCoversEveryByteAndTheLog(t *testing.T) {
	m := &Manifest{Size: 5, Sum: chain.Digest{2}, Root: chain.Digest{3}}
	require.NoError(t, signer(t)(m))
	parsed, err := Parse(m.Raw)
	require.NoError(t, err)
	require.Equal(t, m, parsed)
	require.NoError(t, parsed.Verify(chain.Digest{}))
	require.Error(t, parsed.Verify(chain.Digest{1}))
	_, _, err = chain.ParseSeal(m.Raw)
	require.Error(t, err, "it is no seal")
	for i := range fixedSize + 1 + len(m.Writer) {
		raw := bytes.Clone(m.Raw)
		raw[i] ^= 1
		if other, err := Parse(raw); err == nil {
			require.Error(t, other.Verify(chain.Digest{}), "byte %d", i)
		}
	}
}

func FuzzParse(f *testing.F) {
	m := &Manifest{Size: MaxSize}
	require.NoError(f, signer(f)(m))
	f.Add(m.Raw)
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := Parse(data); err == nil {
			_ = m.Verify(chain.Digest{})
			require.Equal(t, data, m.Raw)
			require.GreaterOrEqual(t, m.FileSize(), m.Size)
		}
	})
}
