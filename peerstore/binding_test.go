package peerstore

import (
	"bytes"
	"encoding/hex"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/statement"
)

// The vector's bytes were laid out by a separate script and signed by OpenSSL.
var vectorFields = []string{
	"ff666f67676172612f62696e64696e672f31",
	"000464656d6f",
	"000765643235353139",
	"0020be9dce0c67b8dc1029444f2113e4297a0d9aa4c082f3253ceedb4a048f545b31",
	"0026002408011220de41684fe46a89f54cc913cb0ae0e6f9ac867a50fe79a5e04b4a64b5b88dc95c",
	"0006474846204000",
	"000001a2ce8bd400",
}

const vectorSignature = "dcecac4458718b2183ac319697f3466f9a7ad4cce14a9d754e6a1339f1afc4c3ad91fbbf5a11b5d5736a9c75f2d235bed15d7212e88233c4eab422ebff9d2d07"

func vectorBinding() *Binding {
	return &Binding{
		Network:   "demo",
		Validator: must(ParseKey("ed25519:be9dce0c67b8dc1029444f2113e4297a0d9aa4c082f3253ceedb4a048f545b31")),
		Peer:      must(peer.Decode("12D3KooWQmxXNNT3YGaH4XDpUuD8cJCrTfJza6y331FGpXM7Th4X")),
		Serial:    1767225600000000,
		Expiry:    time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC),
		Signature: must(hex.DecodeString(vectorSignature)),
	}
}

func TestBindingMatchesTheDocumentedVector(t *testing.T) {
	b := vectorBinding()
	require.NoError(t, b.Verify())
	require.Equal(t, strings.Join(vectorFields, ""), hex.EncodeToString(b.SignedBytes()))
	data := must(b.MarshalBinary())
	require.Equal(t, strings.Join(vectorFields, "")+"0040"+vectorSignature, hex.EncodeToString(data))

	var back Binding
	require.NoError(t, back.UnmarshalBinary(data))
	require.Equal(t, b, &back)

	parsed := must(parseBinding(data))
	id := parsed.id()
	require.Equal(t, "29867c25ae0cc50d678ab14dea66a646", hex.EncodeToString(id[:]))
	require.Equal(t, statement.KeyHash(0x92f08f342989901e), parsed.keyHash)

	manual := string(must(os.ReadFile("../docs/protocol.md")))
	for _, text := range append(slices.Clone(vectorFields), vectorSignature) {
		require.Contains(t, manual, text)
	}
}

func TestNoChangedOrCutBindingVerifies(t *testing.T) {
	data := must(vectorBinding().MarshalBinary())
	for i := range data {
		var b Binding
		require.ErrorIs(t, b.UnmarshalBinary(data[:i]), ErrInvalidBinding)
		require.Zero(t, b)

		changed := bytes.Clone(data)
		changed[i] ^= 1
		require.False(t, b.UnmarshalBinary(changed) == nil && b.Verify() == nil, "byte %d", i)
	}
}

func TestSignedBytesCannotPassForAVote(t *testing.T) {
	smallest := Binding{Network: "n", Validator: must(ParseKey("s:00"))}
	largest := Binding{
		Network:   strings.Repeat("n", MaxNetworkSize),
		Validator: must(NewKey(strings.Repeat("s", maxSchemeName), make([]byte, MaxKeySize))),
		Peer:      peer.ID("\x00\x7e" + strings.Repeat("p", 0x7e)),
		Signature: make([]byte, MaxSignatureSize),
	}
	require.Greater(t, len(smallest.SignedBytes()), 32)
	require.Equal(t, byte(0xff), largest.SignedBytes()[0])
	require.LessOrEqual(t, len(largest.SignedBytes()), MaxSignedSize)
	require.Less(t, len(must(largest.MarshalBinary()))+maxAddrBytes, MaxCardSize)
}

func TestMalformedBindingsAreRefused(t *testing.T) {
	for cause, spoil := range map[string]func(*Binding){
		"network's name": func(b *Binding) { b.Network = "" },
		"no validator":   func(b *Binding) { b.Validator = Key{} },
		"not a peer ID":  func(b *Binding) { b.Peer = "text" },
		"cannot expire":  func(b *Binding) { b.Peer = "" },
		"1970 and 9999":  func(b *Binding) { b.Expiry = time.Unix(-1, 0) },
	} {
		b := vectorBinding()
		spoil(b)
		require.ErrorIs(t, b.Verify(), ErrInvalidBinding)
		require.ErrorContains(t, b.Check(), cause)
		require.Nil(t, b.SignedBytes())
	}

	request := vectorBinding().SignedBytes()
	_, err := ParseBindingRequest(append(bytes.Clone(request), '\n'))
	require.ErrorContains(t, err, "1 bytes follow")
	_, err = ParseBindingRequest(bytes.Replace(request, []byte("/1"), []byte("/2"), 1))
	require.ErrorIs(t, err, ErrNewerFormat)
	require.ErrorIs(t, vectorBinding().Sign(newSigner()), ErrInvalidKey)
}

func TestEverySchemeBindsAndFitsInACard(t *testing.T) {
	for _, scheme := range []string{Ed25519, Secp256k1, BLS12381, MLDSA65} {
		signer, node := must(GenerateKey(scheme)), newNode()
		r := newTestRegistry(t, setOf(signer))
		give(t, r, node.card(1, must(Bind(signer, testNetwork, node.id))))
		require.Equal(t, node.id, r.Entries(epoch)[0].Peer, scheme)
	}
}

func TestNumbersFollowTheClockButNeverFall(t *testing.T) {
	now := uint64(epoch.UnixMicro())
	require.Equal(t, now, above(5, epoch))
	require.Equal(t, now+1, above(now, epoch))
	require.Equal(t, uint64(1), above(0, time.Time{}))
	require.Equal(t, uint64(math.MaxUint64), above(math.MaxUint64, epoch))
}

func FuzzBinding(f *testing.F) {
	f.Add(must(vectorBinding().MarshalBinary()))
	f.Add(vectorBinding().SignedBytes())
	f.Add(must(revocation(must(GenerateKey(Secp256k1)), 1).MarshalBinary()))
	f.Fuzz(func(t *testing.T, data []byte) {
		// One binding has one encoding, or its hash would not order it.
		if b, err := ParseBindingRequest(data); err == nil {
			require.Equal(t, data, b.SignedBytes())
		}
		if b := new(Binding); b.UnmarshalBinary(data) == nil {
			require.Equal(t, data, must(b.MarshalBinary()))
		}
	})
}
