package heads

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

// numbered returns sorted heads of the given size.
func numbered(count, size int) []string {
	heads := make([]string, count)
	for i := range heads {
		heads[i] = fmt.Sprintf("%0*d", size, i)
	}
	return heads
}

// Other implementations depend on these very bytes.
func TestWireFormat(t *testing.T) {
	key := hosttest.NodeKey(t)
	a := signed(t, key, 300, "a", "bc")
	a.TTL = 5
	public, err := key.GetPublic().Raw()
	require.NoError(t, err)

	body := slices.Concat([]byte("\x0a\x04test\x12\x03dag\x1a\x26\x00\x24\x08\x01\x12\x20"), public, []byte("\x20\xac\x02\x2a\x01a\x2a\x02bc"))
	require.True(t, ed25519.Verify(public, append([]byte("foggara/heads/1:"), body...), a.Signature))
	wire := slices.Concat([]byte{0x0a, byte(len(body))}, body, []byte{0x12, 64}, a.Signature)
	require.Equal(t, wire, encode(t, a))
	require.Equal(t, ID(sha256.Sum256(wire)), a.ID())
	require.Equal(t, "/foggara/heads/1/test/dag", pubsubTopic(testNetwork, testTopic))
}

func TestEveryKeyTypeSignsTheLargestAnnouncement(t *testing.T) {
	for _, kind := range crypto.KeyTypes {
		key, _, err := crypto.GenerateKeyPair(kind, 2048)
		require.NoError(t, err)
		name := strings.Repeat("n", MaxNameSize)
		a := Announcement{Network: name, Topic: name, Timestamp: 1 << 63, Heads: headList(numbered(MaxHeads, MaxHeadSize)...)}
		require.NoError(t, a.Sign(key))
		var got Announcement
		require.NoError(t, got.UnmarshalBinary(encode(t, a)))
		require.Equal(t, a, got)
		require.NoError(t, got.Verify())
	}
}

func TestSignatureCoversEveryField(t *testing.T) {
	key := hosttest.NodeKey(t)
	for name, change := range map[string]func(*Announcement){
		"network":    func(a *Announcement) { a.Network = "other" },
		"topic":      func(a *Announcement) { a.Topic = "other" },
		"origin":     func(a *Announcement) { a.Origin = signed(t, hosttest.NodeKey(t), 1).Origin },
		"timestamp":  func(a *Announcement) { a.Timestamp++ },
		"heads":      func(a *Announcement) { a.Heads = headList("ab") },
		"public key": func(a *Announcement) { a.PublicKey = []byte{1} },
		"signature":  func(a *Announcement) { a.Signature = nil },
	} {
		a := signed(t, key, 1, "a", "b")
		id := a.ID()
		change(&a)
		require.ErrorIs(t, a.Verify(), ErrBadSignature, name)
		require.NotEqual(t, id, a.ID(), name)
	}
}

func TestAttachedKeyMustBeTheOrigins(t *testing.T) {
	var keys [2]crypto.PrivKey
	var err error
	for i := range keys {
		keys[i], _, err = crypto.GenerateKeyPair(crypto.ECDSA, 0)
		require.NoError(t, err)
	}
	a := signed(t, keys[0], 1, "a")
	a.Origin, err = peer.IDFromPrivateKey(keys[1])
	require.NoError(t, err)
	body, err := a.body()
	require.NoError(t, err)
	a.Signature, err = keys[0].Sign(append([]byte(signingPrefix), body...))
	require.NoError(t, err)
	require.ErrorIs(t, a.Verify(), ErrBadSignature)
}

func TestUnmarshalRefuses(t *testing.T) {
	key := hosttest.NodeKey(t)
	good := encode(t, signed(t, key, 1, "a"))
	signature := len(good) - 66
	for name, tc := range map[string]struct {
		data []byte
		want error
	}{
		"nothing":          {nil, ErrMalformed},
		"truncated":        {good[:len(good)-1], ErrMalformed},
		"unknown field":    {slices.Concat(good, []byte{0x18, 1}), ErrMalformed},
		"fields reordered": {slices.Concat(good[signature:], good[:signature]), ErrMalformed},
		"unsorted heads":   {encode(t, signed(t, key, 1, "b", "a")), ErrMalformed},
		"repeated head":    {encode(t, signed(t, key, 1, "a", "a")), ErrMalformed},
		"too many heads":   {encode(t, signed(t, key, 1, numbered(MaxHeads+1, 2)...)), ErrTooLarge},
		"long head":        {encode(t, signed(t, key, 1, numbered(1, MaxHeadSize+1)...)), ErrTooLarge},
		"long message":     {make([]byte, maxEncodedSize+1), ErrTooLarge},
	} {
		var a Announcement
		require.ErrorIs(t, a.UnmarshalBinary(tc.data), tc.want, name)
		require.Zero(t, a, name)
	}
}

func FuzzAnnouncement(f *testing.F) {
	f.Add(encode(f, signed(f, hosttest.NodeKey(f), 1)))
	f.Add(encode(f, signed(f, hosttest.NodeKey(f), 1<<40, "", "a", "b")))
	f.Fuzz(func(t *testing.T, data []byte) {
		var a Announcement
		if a.UnmarshalBinary(data) != nil {
			return
		}
		require.Equal(t, ID(sha256.Sum256(data)), a.ID())
		require.NoError(t, checkHeads(a.Heads))
		if a.Verify() == nil {
			a.Timestamp++
			require.ErrorIs(t, a.Verify(), ErrBadSignature)
		}
	})
}
