package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	// receiveBuffer is the credit that a feeder gets. One sync takes as much
	// again, and at most maxDrain batches.
	receiveBuffer = 4 << 20
	maxDrain      = 1024
	// ackInterval spaces acks while records flow. The first is not delayed,
	// and none is if the feeder waits for them.
	ackInterval = 10 * time.Millisecond
	// maxEager bounds a batch that is written before its signature is known to be good.
	maxEager = 64 << 10
)

// receiver is the follower on one stream from a feeder.
type receiver struct {
	*follower
	from   peer.ID
	reader *flow.Reader
	stop   context.CancelCauseFunc
	term   uint64 // the last that the feeder sent in the stream

	reports  atomic.Uint64
	latest   atomic.Pointer[report]
	applying atomic.Bool // a pause is this node's own doing
}

// receive applies what a feeder sends, and returns why that ended.
func (f *follower) receive(run context.Context, feeder *reply) error {
	ctx, stop := context.WithCancelCause(run)
	r := &receiver{follower: f, from: feeder.from, stop: stop}
	defer f.client.dialer.Keep(r.from)()
	err := r.takePlace(ctx, feeder.report)
	if err == nil {
		r.reader, err = flow.NewReader(feeder.stream, flow.ReaderConfig{
			Scope: f.log.name, Base: feeder.at, MaxItem: chain.MaxBatch, Buffer: receiveBuffer, Budget: f.log.node.Budget,
			OnNote: func(note []byte) error { return r.onReport(ctx, note) },
		})
	}
	if err != nil {
		stop(err)
		_ = feeder.stream.Reset()
		return err
	}
	f.log.withSlots(func(s *slots, _ history) {
		if s.sessionOf(r.from) == nil {
			s.remove(r.from) // two slots for each other would hold records for ever
		}
	})
	watchers := tasks.New(ctx)
	watchers.Go(r.sendAcks)
	watchers.Go(r.watchFeeder)
	watchers.Go(r.watchStall)
	stop(r.applyAll(ctx))
	_ = r.reader.Close()
	watchers.Stop()
	return context.Cause(ctx)
}

func (r *receiver) onReport(ctx context.Context, note []byte) error {
	var m pb.Report
	if err := proto.Unmarshal(note, &m); err != nil {
		return err
	}
	report, err := parseReport(r.from, &m)
	if err != nil {
		return err
	}
	return r.takePlace(ctx, report)
}

// takePlace takes the place in the tree that a feeder reports.
func (r *receiver) takePlace(ctx context.Context, report report) error {
	if slices.Contains(report.path, r.client.host.ID()) {
		return errCycle
	}
	r.reports.Add(1)
	r.latest.Store(&report)
	goal := r.goal()
	r.place.set(ctx, func(up *upstream) {
		if up.feeder == "" {
			up.goal = goal
		}
		up.feeder, up.path, up.rooted, up.pruned = r.from, report.path, report.rooted, false
	})
	return nil
}

// goal returns the LSN that this node should reach soon.
func (r *receiver) goal() uint64 {
	h := r.log.view()
	if h.cfg.Shared && h.verified {
		// Any one writer may seal what nobody can verify.
		return min(r.auditor.head(h), lastOf(r.latest.Load().tip))
	}
	return r.auditor.head(h)
}

func (r *receiver) applyAll(ctx context.Context) error {
	var items [][]byte
	for {
		item, err := r.reader.Next(ctx)
		if err != nil {
			return err
		}
		r.applying.Store(true)
		items = append(items[:0], item)
		for size, limit := len(item), min(receiveBuffer, r.log.store.Share()/4); size < limit && len(items) < maxDrain; size += len(item) {
			var ok bool
			if item, ok = r.reader.TryNext(); !ok {
				break
			}
			items = append(items, item)
		}
		if err := r.apply(ctx, items); err != nil {
			return err
		}
		clear(items)
		r.applying.Store(false)
	}
}

// apply checks a feeder's items, and commits the batches among them with one
// sync. Those before a bad item are kept.
func (r *receiver) apply(ctx context.Context, items [][]byte) error {
	h := r.log.view()
	// A lone small batch has its signature checked while the disk syncs. Only a
	// check that a start can repeat may be put off (see dropUnapplied), so a log
	// with a Verify has no such batch.
	if len(items) == 1 && len(items[0]) <= maxEager && !h.verified {
		if b, err := h.inspect(items[0]); err == nil && h.continuedBy(b) == nil {
			return r.commit(ctx, h, []chain.Batch{b}, func() error { return badData(b.Seal.Verify(h.genesis)) })
		}
	}
	var accepted []chain.Batch
	// ahead is the log as it will be with the accepted batches.
	ahead := h
	for i, item := range items {
		b, refusal := r.accept(ahead, item)
		if refusal == nil {
			accepted, ahead.tip = append(accepted, b), b.Seal
			continue
		}
		switch err := r.commit(ctx, h, accepted, nil); {
		case err != nil:
			return err
		case errors.Is(refusal, errOtherHistory):
			r.auditor.contradict(ctx, r.log.view(), r.from, b.Seal, ahead.applied())
		case chain.IsStart(item):
			if refusal = r.applyStarts(ctx, item); refusal == nil {
				return r.apply(ctx, items[i+1:])
			}
		}
		return badData(refusal)
	}
	return r.commit(ctx, h, accepted, nil)
}

func badData(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", errBadData, err)
}

func (r *receiver) applyStarts(ctx context.Context, item []byte) error {
	starts, err := parseStarts(item, chain.MaxLineage)
	if err != nil {
		return err
	}
	r.auditor.hear(ctx, r.from, starts...)
	term := chain.Lineage(starts).Term()
	switch {
	case term <= r.term:
		return fmt.Errorf("it repeated term %d", term)
	case term > r.log.view().starts.Term():
		return fmt.Errorf("no listed writer started term %d: check the list of writers", term)
	}
	r.term = term
	return nil
}

// accept makes every check of a batch that is to follow h.
func (r *receiver) accept(h history, raw []byte) (chain.Batch, error) {
	b, err := h.inspect(raw)
	if err == nil {
		err = cmp.Or(b.Seal.Verify(h.genesis), h.continuedBy(b))
	}
	if err != nil || h.cfg.Verify == nil {
		return b, err
	}
	for record := range b.Records(h.applied()) {
		if err := h.cfg.Verify(Record(record)); err != nil {
			reason := fmt.Sprintf("Verify refused record %d of %s: %v", record.LSN, b.Seal.Writer, err)
			r.auditor.report(Conflict{Writer: b.Seal.Writer, LSN: record.LSN, Reason: reason}, "")
			return b, errors.New(reason)
		}
	}
	return b, nil
}

// commit stores batches that were checked against h, if that still holds.
func (r *receiver) commit(ctx context.Context, h history, batches []chain.Batch, check func() error) error {
	if len(batches) == 0 {
		return nil
	}
	return r.log.write(ctx, func(now history) error {
		// The context ends, under the lock, when the writers or retirements change.
		current := ctx.Err() == nil && now.follows() && now.tip == h.tip && now.resyncs == h.resyncs && now.verified == h.verified
		if !current || slices.ContainsFunc(batches, func(b chain.Batch) bool { return !now.starts.Admits(b.Seal) }) {
			return errors.New("the log changed while its records were checked")
		}
		return r.log.commit(batches, check)
	})
}

// sendAcks reports both positions when one changes, and as a keep-alive.
func (r *receiver) sendAcks(ctx context.Context) {
	for keepAlive := time.Tick(tick); ctx.Err() == nil; {
		h, confirmed := r.log.position()
		at := h.prefix(h.tip)
		r.reader.Note(encodeNote(&pb.Ack{Applied: at.Seq, Confirmed: confirmed.LSN, Digest: at.Digest[:]}))
		if !r.latest.Load().prompt {
			wait.Sleep(ctx, ackInterval)
		}
		select {
		case <-r.log.ackDue:
		case <-keepAlive:
		case <-ctx.Done():
		}
	}
}

// watchFeeder ends the stream if the feeder falls silent, and keeps the goal a
// tick behind the head, so that records in flight do not count as lag.
func (r *receiver) watchFeeder(ctx context.Context) {
	var quiet silence
	for before := uint64(0); wait.Sleep(ctx, tick); {
		if quiet.tick(r.reports.Load()+r.reader.Progress()) >= r.log.node.Timeout {
			r.stop(errSilent)
		}
		r.auditor.hear(ctx, r.from, r.latest.Load().tip)
		r.snapshots.hear(r.latest.Load().snapshot)
		now := r.goal()
		r.place.set(ctx, func(up *upstream) { up.goal, before = min(max(up.goal, before), now), now })
	}
}

// watchStall ends the stream if records that exist do not arrive, and another
// node has them.
func (r *receiver) watchStall(ctx context.Context) {
	rule := stall{timeout: r.log.node.Timeout, patience: r.ranking.patience}
	for wait.Sleep(ctx, tick) {
		h := r.log.view()
		excused := r.applying.Load() || len(h.cfg.From) > 0
		if err := rule.tick(progress{h.applied(), r.auditor.head(h), r.reader.Progress(), excused}); err != nil {
			if next := r.findAhead(ctx, r.from); next != "" && r.log.view().applied() < rule.wanted {
				r.next = next
				r.stop(err)
			}
		}
	}
}
