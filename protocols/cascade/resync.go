package cascade

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

// Resync puts a diverged, pruned or damaged log back on the current writer's history.
// It saves the records that it drops, forgets this node's slots, and follows.
// A diverged log drops the batches from the fork on. A pruned or damaged log
// drops all it has, and starts again at the oldest record that it can find. A
// writer becomes a follower, until it is promoted.
//
// In any other state Resync changes nothing. If the disk fails once the records
// are saved, the result comes with the error, and Resync can be called again.
func (l *Log) Resync(ctx context.Context) (result ResyncResult, err error) {
	err = l.pruner.lock.do(ctx, func() error {
		keep := l.undisputed(ctx, l.view())
		return l.write(ctx, func(h history) (err error) {
			if h.fork == nil {
				keep = 0
			} else {
				keep = min(keep, h.unrefuted()) // another term may have begun meanwhile
			}
			result, err = l.resync(ctx, h, keep)
			return err
		})
	})
	return result, err
}

func (l *Log) resync(ctx context.Context, h history, keep uint64) (result ResyncResult, err error) {
	up, _ := l.place.watch()
	var tip *chain.Seal
	drop := func() error { return l.store.Truncate(lastOf(tip)) }
	switch _, damaged := l.lastFault(); {
	case damaged || h.fork != nil && h.fork.damaged:
		result = ResyncResult{Dropped: h.applied() - lastOf(h.base), File: l.path("damaged-" + timestamp())}
		// A start after a crash on the way must know why the records are gone.
		l.enforce(func(h *history) { h.fork = &divergence{reason: "a resync did not finish", damaged: true} })
		drop = func() error {
			err := l.store.Replace(result.File)
			if err != nil { // the records may still be there
				l.change(func(now *history) { now.tip = h.tip })
			}
			return err
		}
	case h.fork == nil && !up.pruned:
		return ResyncResult{Applied: h.applied()}, nil
	default:
		if tip, err = l.lastUndisputed(h, keep); err == nil {
			result, err = l.saveTail(ctx, h, max(lastOf(tip), lastOf(h.base)))
		}
		if err != nil {
			return ResyncResult{}, err
		}
		if h.fork != nil {
			l.snapshots.tidy(min(keep, h.applied()))
		}
	}
	result.Applied = lastOf(tip)
	if err = l.cut(tip, drop); err == nil {
		logger.Infow("resynced", "log", l.name, "kept", result.Applied, "dropped", result.Dropped, "file", result.File)
	}
	if now := l.view(); now.fork == nil && now.tip == tip {
		l.auditor.forget(true)
		l.place.leave(false)
	}
	return result, err
}

// maxWitnesses bounds the peers that are asked where a fork began.
const maxWitnesses = 8

// undisputed returns the LSN up to which a resync keeps a diverged log. Only a
// writer's signature lowers it, so a peer that lies or is silent costs no record:
// at worst the log diverges again, further down.
func (l *Log) undisputed(ctx context.Context, h history) uint64 {
	if h.fork == nil || h.fork.witness == "" {
		return math.MaxUint64
	}
	ctx, cancel := l.within(ctx, fetchTimeout)
	defer cancel()
	keep, client := h.applied(), l.follower.client
	queues, seen := [2][]peer.AddrInfo{client.likelyFeeders(h.fork.witness), client.otherPeers()}, map[peer.ID]bool{h.self: true, "": true}
	for asked := 0; asked < maxWitnesses && keep > 0; asked++ {
		witness, ok := nextCandidate(&queues, seen, asked)
		if !ok {
			break
		}
		one, cancel := context.WithTimeout(ctx, fetchTimeout/3)
		at, err := client.locateFork(one, h, witness.ID)
		if cancel(); err != nil {
			logger.Warnw("a peer did not show where the fork began", "log", l.name, "err", oneLine(err.Error()))
		}
		if at.differs > 0 {
			keep = min(keep, at.differs-1)
		}
		if at.other != nil || keep < lastOf(h.base) {
			break
		}
	}
	return keep
}

// lastUndisputed returns the last seal up to keep that the latest history
// admits, or nil if the log must start again.
func (l *Log) lastUndisputed(h history, keep uint64) (*chain.Seal, error) {
	for keep > 0 && keep >= lastOf(h.base) {
		tip, err := l.store.SealUpTo(keep)
		if err != nil {
			return nil, l.storeError(err)
		}
		if lastOf(tip) <= lastOf(h.base) {
			tip = h.base
		}
		if tip == nil || h.starts.Admits(tip) {
			return tip, nil
		}
		after, _, _ := h.starts.Span(tip.Term)
		keep = min(after, tip.Last-1)
	}
	return nil, nil
}

func timestamp() string { return time.Now().UTC().Format("20060102T150405.000Z") }

// savedRecord is one line of a resync's file.
type savedRecord struct {
	LSN     uint64 `json:"lsn"`
	Term    uint64 `json:"term"`
	Payload []byte `json:"payload"`
	Proof   []byte `json:"proof,omitempty"`
}

// saveTail saves the records above an LSN.
func (l *Log) saveTail(ctx context.Context, h history, after uint64) (ResyncResult, error) {
	result := ResyncResult{Dropped: h.applied() - after}
	var readErr error
	each := func(save func(chain.Record) error) error {
		for at := after; at < h.applied(); {
			var batches []chain.Batch
			if readErr = ctx.Err(); readErr == nil {
				batches, readErr = l.batches(h, at, readAhead)
			}
			if readErr != nil {
				return readErr
			}
			for _, b := range batches {
				for r := range b.Records(at) {
					if err := save(r); err != nil {
						return err
					}
				}
				at = b.Seal.Last
			}
		}
		return nil
	}
	if result.Dropped == 0 || l.node.Dir == "" {
		err := each(func(r chain.Record) error {
			result.Records = append(result.Records, Record{r.LSN, r.Term, slices.Clone(r.Payload), slices.Clone(r.Proof)})
			return nil
		})
		return result, err
	}
	// The digest names the records, so a file is only ever replaced by its equal.
	result.File = l.path(fmt.Sprintf("resync-%s-%d-%x.jsonl", timestamp(), after+1, h.tip.Digest[:4]))
	err := store.WriteFile(l.node.fs, result.File, func(w io.Writer) error {
		lines := json.NewEncoder(w)
		return each(func(r chain.Record) error { return lines.Encode(savedRecord(r)) })
	})
	if readErr != nil {
		return result, readErr
	}
	return result, l.storeError(err)
}
