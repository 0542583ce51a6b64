package main

import (
	"context"
	"time"

	"github.com/ava-labs/simplex"
	"github.com/ava-labs/simplex/wal"
	logging "github.com/ipfs/go-log/v2"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
)

const (
	// roundTimeout is how long validators wait before they vote to skip a leader.
	roundTimeout = 2 * time.Second
	// tick is the resolution of the engine's clock.
	tick = 100 * time.Millisecond
)

var log = logging.Logger("chain")

// validate runs Simplex on a node until ctx ends or the engine fails. The file
// at walPath keeps the validator from contradicting its votes after a restart.
func validate(ctx context.Context, n *node.Node, blocks *ledger, signer peerstore.Signer, walPath string) error {
	self, err := blocks.committee.find(signer.Key().Bytes())
	if err != nil {
		return err
	}
	votes, err := wal.New(walPath)
	if err != nil {
		return err
	}
	defer votes.Close()
	if err := forgetFinished(votes, blocks.NumBlocks()); err != nil {
		return err
	}

	net := &transport{committee: blocks.committee, net: n.Broadcaster(), proposals: n.Coded()}
	engine, err := simplex.NewEpoch(simplex.EpochConfig{
		ID:                  self.Key.Bytes(),
		Signer:              signer,
		Comm:                net,
		Storage:             blocks,
		WAL:                 votes,
		Verifier:            blocks.committee,
		SignatureAggregator: blocks.committee,
		QCDeserializer:      blocks.committee,
		BlockBuilder:        builder{self.Name},
		BlockDeserializer:   builder{},
		MaxProposalWait:     roundTimeout,
		MaxRebroadcastWait:  roundTimeout,
		ReplicationEnabled:  true,
		StartTime:           time.Now(),
		Logger:              engineLog{log.Desugar().With(zap.String("node", self.Name))},
	})
	if err != nil {
		return err
	}
	defer engine.Stop()
	// Simplex drops messages that it is given before Start. They wait in the
	// node's inboxes until the first Receive.
	if err := engine.Start(); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return net.receive(ctx, engine) })
	group.Go(func() error { return net.receiveProposals(ctx, engine) })
	group.Go(func() error { return net.resend(ctx) })
	// Simplex has no clock of its own.
	for ticks := time.Tick(tick); ; {
		select {
		case now := <-ticks:
			engine.AdvanceTime(now)
		case <-ctx.Done():
			return group.Wait()
		}
	}
}

// forgetFinished empties a write-ahead log whose last round is already final.
// Simplex would resume from it without starting the next round, so a chain
// whose validators all restart would never go on.
func forgetFinished(votes *wal.WriteAheadLog, height uint64) error {
	records, err := votes.ReadAll()
	if err != nil || len(records) == 0 {
		return err
	}
	if _, last, err := simplex.ParseNotarizationRecord(records[len(records)-1]); err == nil && last.Seq < height {
		return votes.Truncate()
	}
	return nil
}

// engineLog adds the two levels that Simplex has and zap lacks.
type engineLog struct{ *zap.Logger }

func (engineLog) Trace(string, ...zap.Field) {}
func (engineLog) Verbo(string, ...zap.Field) {}
