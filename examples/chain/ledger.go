package main

import (
	"context"
	"fmt"

	"github.com/ava-labs/simplex"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/cascade"
)

const logName = "blocks"

// ledger keeps finalized blocks in a shared log: a record's payload is the
// block, and its proof the certificate. Validators may collect different
// signatures for one block, which is fine, since a proof is outside the log's
// digest. Simplex counts blocks from 0, and a log counts records from 1.
//
// The ledger is Simplex's Storage, so a validator has no other block store.
type ledger struct {
	log       *cascade.Log
	committee committee
}

// openLedger is all that a follower has to call. writers are the validators'
// peer IDs, in the same order on every node.
func openLedger(n *node.Node, writers []peer.ID) (*ledger, error) {
	l := &ledger{committee: n.Network().Validators}
	var err error
	l.log, err = n.Logs().Open(cascade.LogConfig{Name: logName, Writers: writers, Shared: true, Verify: l.verify, VerifySnapshot: verifySnapshot})
	return l, err
}

// verify decides whether a record from another node enters this node's log.
func (l *ledger) verify(r cascade.Record) error {
	b, finalization, err := l.parse(r)
	if err != nil {
		return err
	}
	if b.header.Seq+1 != r.LSN {
		return fmt.Errorf("the block belongs at LSN %d", b.header.Seq+1)
	}
	return finalization.Verify()
}

func (l *ledger) parse(r cascade.Record) (*block, simplex.Finalization, error) {
	b, err := parseBlock(r.Payload)
	if err != nil {
		return nil, simplex.Finalization{}, err
	}
	qc, err := l.committee.DeserializeQuorumCertificate(r.Proof)
	return b, simplex.Finalization{Finalization: simplex.ToBeSignedFinalization{BlockHeader: b.header}, QC: qc}, err
}

func (l *ledger) NumBlocks() uint64 { return l.log.Status().Applied }

func (l *ledger) Index(ctx context.Context, b simplex.VerifiedBlock, f simplex.Finalization) error {
	_, err := l.log.AppendAt(ctx, b.BlockHeader().Seq+1, cascade.Record{Payload: b.(*block).raw, Proof: f.QC.Bytes()})
	return err
}

func (l *ledger) Retrieve(seq uint64) (simplex.VerifiedBlock, simplex.Finalization, error) {
	for record, err := range l.log.Read(context.Background(), seq+1) {
		if err != nil {
			return nil, simplex.Finalization{}, err
		}
		return l.parse(record)
	}
	return nil, simplex.Finalization{}, simplex.ErrBlockNotFound
}
