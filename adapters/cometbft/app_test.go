package cometbft

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	abci "github.com/cometbft/cometbft/abci/types"
)

const (
	validatorTx = "validator:"
	// snapshotHeight is that of an app's only snapshot, which has two large chunks.
	snapshotHeight = 3
	chunkSize      = 1 << 20
)

// app's state is a hash of its transactions.
type app struct {
	abci.BaseApplication
	// fill, if it is set, says how many random bytes to put in a block.
	fill atomic.Pointer[func(height int64) int]
	// applying, if it is set, is told of each block.
	applying atomic.Pointer[func(height int64)]

	mu       sync.Mutex
	height   int64
	hash     []byte
	snapshot []byte
	txs      [][]byte // the short ones
	punished int
	// proposed holds the blocks that this app filled, and decided all that it has applied.
	proposed, decided map[int64]time.Time
}

func newApp() *app { return &app{proposed: map[int64]time.Time{}, decided: map[int64]time.Time{}} }

func inspect[T any](a *app, f func() T) T {
	a.mu.Lock()
	defer a.mu.Unlock()
	return f()
}

func (a *app) has(tx []byte) bool {
	return inspect(a, func() bool { return slices.ContainsFunc(a.txs, func(t []byte) bool { return bytes.Equal(t, tx) }) })
}

func (a *app) Info(context.Context, *abci.RequestInfo) (*abci.ResponseInfo, error) {
	return inspect(a, func() *abci.ResponseInfo {
		return &abci.ResponseInfo{LastBlockHeight: a.height, LastBlockAppHash: a.hash}
	}), nil
}

func (a *app) PrepareProposal(_ context.Context, r *abci.RequestPrepareProposal) (*abci.ResponsePrepareProposal, error) {
	if fill := a.fill.Load(); fill != nil {
		if tx := make([]byte, (*fill)(r.Height)); len(tx) > 0 {
			rand.Read(tx)
			r.Txs = append(r.Txs, tx)
			a.mu.Lock()
			defer a.mu.Unlock()
			a.proposed[r.Height] = time.Now()
		}
	}
	return &abci.ResponsePrepareProposal{Txs: r.Txs}, nil
}

func (a *app) FinalizeBlock(_ context.Context, r *abci.RequestFinalizeBlock) (*abci.ResponseFinalizeBlock, error) {
	if applying := a.applying.Load(); applying != nil {
		(*applying)(r.Height)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.decided[r.Height] = time.Now()
	var reply abci.ResponseFinalizeBlock
	for _, tx := range r.Txs {
		reply.TxResults = append(reply.TxResults, &abci.ExecTxResult{})
		if len(tx) < 1024 {
			a.txs = append(a.txs, tx)
		}
		if update, ok := bytes.CutPrefix(tx, []byte(validatorTx)); ok {
			reply.ValidatorUpdates = append(reply.ValidatorUpdates, abci.Ed25519ValidatorUpdate(update[8:], int64(binary.BigEndian.Uint64(update))))
		}
	}
	a.punished += len(r.Misbehavior)
	sum := sha256.Sum256(slices.Concat(a.hash, r.Hash))
	a.height, a.hash, reply.AppHash = r.Height, sum[:], sum[:]
	if r.Height == snapshotHeight {
		a.snapshot = a.hash
	}
	return &reply, nil
}

func (a *app) ListSnapshots(context.Context, *abci.RequestListSnapshots) (*abci.ResponseListSnapshots, error) {
	var reply abci.ResponseListSnapshots
	if hash := inspect(a, func() []byte { return a.snapshot }); hash != nil {
		reply.Snapshots = []*abci.Snapshot{{Height: snapshotHeight, Chunks: 2, Hash: hash}}
	}
	return &reply, nil
}

func (a *app) LoadSnapshotChunk(context.Context, *abci.RequestLoadSnapshotChunk) (*abci.ResponseLoadSnapshotChunk, error) {
	return &abci.ResponseLoadSnapshotChunk{Chunk: append(make([]byte, chunkSize), inspect(a, func() []byte { return a.snapshot })...)}, nil
}

func (a *app) OfferSnapshot(context.Context, *abci.RequestOfferSnapshot) (*abci.ResponseOfferSnapshot, error) {
	return &abci.ResponseOfferSnapshot{Result: abci.ResponseOfferSnapshot_ACCEPT}, nil
}

func (a *app) ApplySnapshotChunk(_ context.Context, r *abci.RequestApplySnapshotChunk) (*abci.ResponseApplySnapshotChunk, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.height, a.hash = snapshotHeight, r.Chunk[chunkSize:]
	return &abci.ResponseApplySnapshotChunk{Result: abci.ResponseApplySnapshotChunk_ACCEPT}, nil
}
