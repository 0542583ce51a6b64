package main

import (
	"encoding/json"

	"github.com/ava-labs/simplex"

	"github.com/foggara/foggara/protocols/broadcast"
)

// Simplex has no codec, and its messages hold interfaces. These types mirror
// them with concrete fields, so that JSON can carry them.
type (
	wireMessage struct {
		// A proposal is a Round with only a block, and the leader's Vote.
		Round        wireRound                   `json:",omitzero"`
		Vote         *simplex.Vote               `json:",omitempty"`
		EmptyVote    *simplex.EmptyVote          `json:",omitempty"`
		FinalizeVote *simplex.FinalizeVote       `json:",omitempty"`
		Request      *simplex.ReplicationRequest `json:",omitempty"`
		// These two answer a Request.
		Rounds []wireRound `json:",omitempty"`
		Latest wireRound   `json:",omitzero"`
	}
	wireRound struct {
		Block        []byte                                     `json:",omitempty"`
		Notarization *certified[simplex.ToBeSignedVote]         `json:",omitempty"`
		Empty        *certified[simplex.ToBeSignedEmptyVote]    `json:",omitempty"`
		Finalization *certified[simplex.ToBeSignedFinalization] `json:",omitempty"`
	}
	certified[V any] struct {
		Vote       V
		Signatures []simplex.Signature
	}
)

// encode puts messages that carry blocks on the bulk lane, so that no vote
// waits behind them.
func encode(m *simplex.Message) broadcast.Message {
	lane := broadcast.Urgent
	w := wireMessage{
		Round: pack(simplex.VerifiedQuorumRound{Notarization: m.Notarization, EmptyNotarization: m.EmptyNotarization, Finalization: m.Finalization}),
		Vote:  m.VoteMessage, EmptyVote: m.EmptyVoteMessage, FinalizeVote: m.FinalizeVote, Request: m.ReplicationRequest,
	}
	if proposal := m.VerifiedBlockMessage; proposal != nil {
		lane, w.Round.Block, w.Vote = broadcast.Bulk, proposal.VerifiedBlock.(*block).raw, &proposal.Vote
	}
	if response := m.VerifiedReplicationResponse; response != nil {
		lane = broadcast.Bulk
		for _, q := range response.Data {
			w.Rounds = append(w.Rounds, pack(q))
		}
		if response.LatestRound != nil {
			w.Latest = pack(*response.LatestRound)
		}
	}
	payload, _ := json.Marshal(w) // Numbers and bytes always encode.
	return broadcast.Message{Lane: lane, Payload: payload}
}

func pack(q simplex.VerifiedQuorumRound) (w wireRound) {
	if q.VerifiedBlock != nil {
		w.Block = q.VerifiedBlock.(*block).raw
	}
	if n := q.Notarization; n != nil {
		w.Notarization = certify(n.Vote, n.QC)
	}
	if n := q.EmptyNotarization; n != nil {
		w.Empty = certify(n.Vote, n.QC)
	}
	if f := q.Finalization; f != nil {
		w.Finalization = certify(f.Finalization, f.QC)
	}
	return w
}

func certify[V any](vote V, qc simplex.QuorumCertificate) *certified[V] {
	return &certified[V]{vote, qc.(certificate).signatures}
}

func decode(c committee, payload []byte) (*simplex.Message, error) {
	var w wireMessage
	if err := json.Unmarshal(payload, &w); err != nil {
		return nil, err
	}
	q := unpack(c, w.Round)
	if q.Block != nil && w.Vote != nil {
		return &simplex.Message{BlockMessage: &simplex.BlockMessage{Block: q.Block, Vote: *w.Vote}}, nil
	}
	var response simplex.ReplicationResponse
	for _, round := range w.Rounds {
		response.Data = append(response.Data, unpack(c, round))
	}
	if latest := unpack(c, w.Latest); latest.IsWellFormed() == nil {
		response.LatestRound = &latest
	}
	if response.Data != nil || response.LatestRound != nil {
		return &simplex.Message{ReplicationResponse: &response}, nil
	}
	return &simplex.Message{
		Notarization: q.Notarization, EmptyNotarization: q.EmptyNotarization, Finalization: q.Finalization,
		VoteMessage: w.Vote, EmptyVoteMessage: w.EmptyVote, FinalizeVote: w.FinalizeVote, ReplicationRequest: w.Request,
	}, nil
}

// unpack leaves out a block that does not parse. Simplex ignores a round that
// lacks its block.
func unpack(c committee, w wireRound) (q simplex.QuorumRound) {
	if b, err := parseBlock(w.Block); err == nil {
		q.Block = b
	}
	if n := w.Notarization; n != nil {
		q.Notarization = &simplex.Notarization{Vote: n.Vote, QC: certificate{c, n.Signatures}}
	}
	if n := w.Empty; n != nil {
		q.EmptyNotarization = &simplex.EmptyNotarization{Vote: n.Vote, QC: certificate{c, n.Signatures}}
	}
	if f := w.Finalization; f != nil {
		q.Finalization = &simplex.Finalization{Finalization: f.Vote, QC: certificate{c, f.Signatures}}
	}
	return q
}
