package main

import (
	"testing"

	"github.com/ava-labs/simplex"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/broadcast"
)

// exchange is a message as Simplex sends it and, if that differs, as it expects it.
type exchange struct {
	lane           broadcast.Lane
	sent, received *simplex.Message
}

func everyMessage(t testing.TB) (committee, []exchange) {
	c, v := newCommittee(t, 4)
	b := newBlock(simplex.ProtocolMetadata{Round: 3, Seq: 2}, "hello")
	qc := certificate{c, finalize(t, b, v...)}
	vote := simplex.Vote{Vote: simplex.ToBeSignedVote{BlockHeader: b.header}, Signature: qc.signatures[0]}
	notarization := &simplex.Notarization{Vote: vote.Vote, QC: qc}
	empty := &simplex.EmptyNotarization{QC: qc}
	final := &simplex.Finalization{Finalization: simplex.ToBeSignedFinalization{BlockHeader: b.header}, QC: qc}

	all := []exchange{{
		broadcast.Bulk,
		&simplex.Message{VerifiedBlockMessage: &simplex.VerifiedBlockMessage{VerifiedBlock: b, Vote: vote}},
		&simplex.Message{BlockMessage: &simplex.BlockMessage{Block: b, Vote: vote}},
	}, {
		broadcast.Bulk,
		&simplex.Message{VerifiedReplicationResponse: &simplex.VerifiedReplicationResponse{
			Data:        []simplex.VerifiedQuorumRound{{VerifiedBlock: b, Finalization: final}, {VerifiedBlock: b, Notarization: notarization}},
			LatestRound: &simplex.VerifiedQuorumRound{EmptyNotarization: empty},
		}},
		&simplex.Message{ReplicationResponse: &simplex.ReplicationResponse{
			Data:        []simplex.QuorumRound{{Block: b, Finalization: final}, {Block: b, Notarization: notarization}},
			LatestRound: &simplex.QuorumRound{EmptyNotarization: empty},
		}},
	}}
	for _, m := range []*simplex.Message{
		{VoteMessage: &vote},
		{EmptyVoteMessage: &simplex.EmptyVote{Signature: vote.Signature}},
		{FinalizeVote: &simplex.FinalizeVote{Finalization: final.Finalization, Signature: vote.Signature}},
		{Notarization: notarization},
		{EmptyNotarization: empty},
		{Finalization: final},
		{ReplicationRequest: &simplex.ReplicationRequest{Seqs: []uint64{1, 2}, LatestRound: 3}},
	} {
		all = append(all, exchange{broadcast.Urgent, m, m})
	}
	return c, all
}

func TestEveryMessageCrossesTheWire(t *testing.T) {
	c, all := everyMessage(t)
	for _, e := range all {
		msg := encode(e.sent)
		require.Equal(t, e.lane, msg.Lane, "%s", msg.Payload)
		got, err := decode(c, msg.Payload)
		require.NoError(t, err)
		require.Equal(t, e.received, got)
	}
}

// Simplex uses a notarization's certificate without checking that it has one.
func FuzzDecode(f *testing.F) {
	c, all := everyMessage(f)
	for _, e := range all {
		f.Add(encode(e.sent).Payload)
	}
	f.Add([]byte(`{"Round":{"Block":"AA==","Notarization":{}},"Vote":{}}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		if m, err := decode(c, payload); err == nil && m.Notarization != nil {
			require.NotNil(t, m.Notarization.QC)
		}
	})
}
