package main

import (
	"testing"

	"github.com/ava-labs/simplex"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
)

func newCommittee(t testing.TB, size int) (c committee, signers []peerstore.Signer) {
	for range size {
		key, err := peerstore.GenerateKey(peerstore.Ed25519)
		require.NoError(t, err)
		c, signers = append(c, peerstore.Validator{Key: key.Key()}), append(signers, key)
	}
	return c, signers
}

func sign(t testing.TB, vote interface {
	Sign(simplex.Signer) ([]byte, error)
}, signers ...peerstore.Signer) (signatures []simplex.Signature) {
	for _, signer := range signers {
		value, err := vote.Sign(signer)
		require.NoError(t, err)
		signatures = append(signatures, simplex.Signature{Signer: signer.Key().Bytes(), Value: value})
	}
	return signatures
}

func finalize(t testing.TB, b *block, signers ...peerstore.Signer) []simplex.Signature {
	return sign(t, &simplex.ToBeSignedFinalization{BlockHeader: b.header}, signers...)
}

func recordOf(lsn uint64, b *block, signatures []simplex.Signature) cascade.Record {
	return cascade.Record{LSN: lsn, Payload: b.raw, Proof: certificate{signatures: signatures}.Bytes()}
}

func TestVerifyTakesOnlyAQuorumsFinalization(t *testing.T) {
	c, v := newCommittee(t, 4)
	_, outsiders := newCommittee(t, 1)
	l := &ledger{committee: c}
	b := newBlock(simplex.ProtocolMetadata{Seq: 6, Round: 9}, "pay v1")
	other := newBlock(b.header.ProtocolMetadata, "pay v0")
	notarized := sign(t, &simplex.ToBeSignedVote{BlockHeader: b.header}, v[:3]...)

	require.NoError(t, l.verify(recordOf(7, b, finalize(t, b, v[:3]...))))
	require.NoError(t, l.verify(recordOf(7, b, finalize(t, b, v[1:]...))))
	for name, bad := range map[string]struct {
		record cascade.Record
		want   string
	}{
		"too few signers":  {recordOf(7, b, finalize(t, b, v[:2]...)), "2 of the 3"},
		"a signer twice":   {recordOf(7, b, finalize(t, b, v[0], v[1], v[0])), "signed twice"},
		"an outsider":      {recordOf(7, b, finalize(t, b, v[0], v[1], outsiders[0])), "not a validator"},
		"another block":    {recordOf(7, other, finalize(t, b, v...)), peerstore.ErrBadSignature.Error()},
		"only notarized":   {recordOf(7, b, notarized), peerstore.ErrBadSignature.Error()},
		"another position": {recordOf(8, b, finalize(t, b, v...)), "belongs at LSN 7"},
		"no proof":         {cascade.Record{LSN: 7, Payload: b.raw}, "JSON"},
		"no block":         {cascade.Record{LSN: 7}, "shorter"},
	} {
		require.ErrorContains(t, l.verify(bad.record), bad.want, name)
	}
}

func FuzzVerify(f *testing.F) {
	c, v := newCommittee(f, 4)
	b := newBlock(simplex.ProtocolMetadata{}, "hello")
	seed := recordOf(1, b, finalize(f, b, v...))
	f.Add(seed.Payload, seed.Proof)
	f.Add(seed.Payload, []byte("[{},null]"))
	f.Fuzz(func(t *testing.T, payload, proof []byte) {
		if (&ledger{committee: c}).verify(cascade.Record{LSN: 1, Payload: payload, Proof: proof}) == nil {
			require.Equal(t, b.raw, payload)
		}
	})
}
