package chain

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"math"
	mrand "math/rand/v2"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

var genesis = Genesis("demo", "blocks")

// sealed returns records as batches that follow a position, under a new key.
func sealed(t testing.TB, keyType int, after uint64, prev Digest, records ...Record) []Batch {
	key, _, err := crypto.GenerateKeyPairWithReader(keyType, 0, rand.Reader)
	require.NoError(t, err)
	id, err := peer.IDFromPrivateKey(key)
	require.NoError(t, err)
	var w Builder
	for _, r := range records {
		w.Add(r.Payload, r.Proof)
	}
	batches, err := w.Seal(genesis, id, key, 1, after, prev)
	require.NoError(t, err)
	return batches
}

func check(raw []byte) error {
	b, err := ParseBatch(raw)
	if err == nil {
		err = b.Seal.Verify(genesis)
	}
	if err == nil {
		err = b.Check()
	}
	return err
}

// The digest is a stored format, so it is spelled out here apart from the code.
func TestDigestIsAsDocumented(t *testing.T) {
	want := sha256.Sum256([]byte("foggara/log/1\x00\x00\x00\x04demo\x00\x00\x00\x06blocks"))
	require.Equal(t, want, genesis)
	want = sha256.Sum256(append(want[:], "\x00\x00\x00\x00\x00\x00\x00\x01hello"...))
	got := sealed(t, crypto.Ed25519, 0, genesis, Record{Payload: []byte("hello"), Proof: []byte("ignored")})[0].Seal.Digest
	require.Equal(t, hex.EncodeToString(want[:]), hex.EncodeToString(got[:]))
	require.NotEqual(t, Genesis("de", "moblocks"), genesis)
}

func TestDigestIgnoresWriterAndBatching(t *testing.T) {
	rng := mrand.New(mrand.NewPCG(1, 1))
	records := make([]Record, 60)
	for i := range records {
		records[i].Payload = bytes.Repeat([]byte{byte(i)}, rng.IntN(3)*rng.IntN(100_000))
	}
	whole := sealed(t, crypto.Ed25519, 0, genesis, records...)
	require.Greater(t, len(whole), 1)
	digests := []Digest{genesis}
	for _, b := range whole {
		require.NoError(t, check(b.Raw))
		require.LessOrEqual(t, len(b.body()), MaxBody)
		for r, d := range b.Digests() {
			require.True(t, bytes.Equal(records[r.LSN-1].Payload, r.Payload))
			digests = append(digests, d)
		}
	}
	for at := 0; at < len(records); {
		end := min(at+1+rng.IntN(4), len(records))
		b := sealed(t, crypto.Secp256k1, uint64(at), digests[at], records[at:end]...)[0]
		require.NoError(t, check(b.Raw))
		for lsn := at; lsn <= end; lsn++ {
			require.Equal(t, digests[lsn], b.DigestAt(uint64(lsn)))
		}
		at = end
	}
}

func TestEveryByteOfABatchIsSealed(t *testing.T) {
	b := sealed(t, crypto.Ed25519, 7, genesis, Record{Payload: []byte("a"), Proof: []byte("p")}, Record{}, Record{Payload: []byte("bc")})[0]
	require.NoError(t, check(b.Raw))
	for i := range b.Raw {
		altered := bytes.Clone(b.Raw)
		altered[i] ^= 1
		require.Error(t, check(altered), "byte %d", i)
		require.Error(t, check(b.Raw[:i]), "cut at %d", i)
	}
	require.Error(t, check(append(bytes.Clone(b.Raw), 0, 0)), "an extra record")
	require.Error(t, check(slices.Concat(b.Seal.Raw, []byte{0x81, 0}, b.body()[1:])), "a padded length")
	require.Error(t, check(slices.Concat(b.Seal.Raw, []byte("\x01\x00a\x00\x01p\x02\x00bc"))), "a moved proof")
	require.Error(t, b.Seal.Verify(Genesis("demo", "other")))
}

func TestWritersNeverShareATerm(t *testing.T) {
	for _, after := range []uint64{1, 2, 99, 100, 101, 12345} {
		for index := range TermStride {
			term, ok := NextTerm(index, after)
			require.True(t, ok && term > after && term <= after+TermStride)
			require.Equal(t, index, Owner(term))
		}
	}
	_, ok := NextTerm(0, maxLSN)
	require.False(t, ok)
}

func TestLineage(t *testing.T) {
	start := func(term, parent, last uint64) *Seal {
		return &Seal{Kind: KindStart, Term: term, Parent: parent, Last: last, Digest: Digest{byte(last)}}
	}
	two, three, five := start(2, 1, 90), start(3, 1, 100), start(5, 2, 120)
	l, ok := Extend(five, []*Seal{three, two})
	require.True(t, ok)
	require.Equal(t, Lineage{two, five}, l)
	_, ok = Extend(five, []*Seal{three})
	require.False(t, ok, "term 2's start is missing")
	_, ok = Extend(start(5, 2, 90), l)
	require.False(t, ok, "term 2 has no record at 90")

	for lsn, term := range map[uint64]uint64{1: 1, 90: 1, 91: 2, 120: 2, 121: 5, math.MaxUint64: 5} {
		require.Equal(t, term, l.TermAt(lsn))
	}
	for _, c := range []struct {
		term, first, last uint64
		digest            byte
		want              bool
	}{
		{1, 1, 89, 0, true}, {1, 81, 90, 90, true}, {1, 81, 90, 0, false}, {1, 90, 91, 0, false},
		{2, 90, 95, 0, false}, {2, 91, 95, 0, true}, {3, 101, 101, 0, false}, {5, 121, 999, 0, true}, {6, 130, 130, 0, false},
	} {
		require.Equal(t, c.want, l.Admits(&Seal{Term: c.term, First: c.first, Last: c.last, Digest: Digest{c.digest}}), "%+v", c)
	}
	require.EqualValues(t, 90, l.Shared(Lineage{three}, 500))
	require.EqualValues(t, 120, Lineage{two}.Shared(l, 500))
	require.EqualValues(t, 50, Lineage{}.Shared(l, 50))
}

func FuzzBatch(f *testing.F) {
	b := sealed(f, crypto.Ed25519, 0, genesis, Record{Payload: []byte("a"), Proof: []byte("p")}, Record{})[0]
	f.Add(b.Raw)
	f.Add(JoinSeals(b.Seal, b.Seal))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if seals, err := ParseSeals(raw); err == nil {
			require.Equal(t, string(raw), string(JoinSeals(seals...)))
		}
		b, err := ParseBatch(raw)
		if err != nil {
			return
		}
		_ = b.Seal.Verify(genesis)
		if b.Check() != nil {
			return
		}
		var again Builder
		for r := range b.Records(0) {
			again.Add(r.Payload, r.Proof)
		}
		require.Equal(t, b.Seal.Last-b.Seal.First+1, again.Count())
		require.Equal(t, b.body(), again.bufs[0][MaxSeal:], "a batch has one encoding")
	})
}

// Nodes must agree on which seals count, whichever library checks them.
func FuzzVerifyAgreesWithLibp2p(f *testing.F) {
	private, public, err := crypto.GenerateEd25519Key(rand.Reader)
	require.NoError(f, err)
	raw, err := public.Raw()
	require.NoError(f, err)
	sig, err := private.Sign([]byte("seal"))
	require.NoError(f, err)
	f.Add(raw, []byte("seal"), sig)
	f.Add(raw, []byte("other"), sig)
	f.Add(raw, []byte("seal"), sig[:63])
	// Points of small order, and encodings that are not canonical, are where libraries differ.
	identity, longIdentity := append([]byte{1}, make([]byte, 31)...), slices.Concat([]byte{0xee}, bytes.Repeat([]byte{0xff}, 30), []byte{0x7f})
	points := [][]byte{identity, longIdentity, make([]byte, 32)}
	for _, key := range points {
		for _, r := range points {
			f.Add(key, []byte("seal"), slices.Concat(r, make([]byte, 32)))
		}
	}
	f.Fuzz(func(t *testing.T, raw, message, sig []byte) {
		if key, err := crypto.UnmarshalEd25519PublicKey(raw); err == nil {
			want, _ := key.Verify(message, sig)
			require.Equal(t, want, verify(key, message, sig))
		}
	})
}
