package cascade

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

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
	// ackInterval spaces acks while records flow. The first is not delayed.
	ackInterval = 10 * time.Millisecond
	// minProgress is the bytes that a feeder must send in one timeout to a
	// follower that is behind.
	minProgress = 64 << 10
	// barrenTimeouts is how many timeouts one batch may take to arrive. It
	// doubles, up to maxPatience times, with each move that this causes.
	barrenTimeouts = 5
	maxPatience    = 8
)

var (
	errBadData = errors.New("bad data")
	errStalled = errors.New("it stalled while another node could deliver")
	errSilent  = errors.New("it fell silent")
	errCycle   = errors.New("it gets the log through this node")
)

// receiving is one stream from a feeder.
type receiving struct {
	*seeker
	link   *link
	reader *flow.Reader
	stop   context.CancelCauseFunc
	term   uint64 // the last that the feeder sent in the stream

	reports   atomic.Uint64
	feederTip atomic.Pointer[chain.Seal]
	applying  atomic.Bool // a pause is this node's own doing
}

// receive applies what a feeder sends, and returns why that ended.
func (s *seeker) receive(run context.Context, link *link) error {
	ctx, stop := context.WithCancelCause(run)
	r := &receiving{seeker: s, link: link, stop: stop}
	defer s.svc.protect(link.stream)()
	err := r.place(ctx, link.report)
	if err == nil {
		r.reader, err = flow.NewReader(link.stream, flow.ReaderConfig{
			Scope: s.name, Base: link.at, MaxItem: chain.MaxBatch, Buffer: receiveBuffer,
			OnNote: func(note []byte) error { return r.onReport(ctx, note) },
		})
	}
	if err != nil {
		stop(err)
		_ = link.stream.Reset()
		return err
	}
	s.mu.Lock()
	if f := s.followers[link.from]; f != nil && f.session == nil {
		s.removeLocked(link.from) // two slots for each other would hold records for ever
	}
	s.mu.Unlock()

	var tasks sync.WaitGroup
	tasks.Go(func() { r.sendAcks(ctx) })
	tasks.Go(func() { r.watchFeeder(ctx) })
	tasks.Go(func() { r.watchStall(ctx) })
	stop(r.applyAll(ctx))
	_ = r.reader.Close()
	tasks.Wait()
	return context.Cause(ctx)
}

func (r *receiving) onReport(ctx context.Context, note []byte) error {
	var m pb.Report
	if err := proto.Unmarshal(note, &m); err != nil {
		return err
	}
	report, err := parseReport(r.link.from, &m)
	if err != nil {
		return err
	}
	return r.place(ctx, report)
}

// place takes the place in the tree that a feeder reports.
func (r *receiving) place(ctx context.Context, report report) error {
	if slices.Contains(report.path, r.self) {
		return errCycle
	}
	r.reports.Add(1)
	r.feederTip.Store(report.tip)
	r.setUpstream(ctx, func(up *upstream) {
		if up.feeder == "" {
			up.goal = r.goalLocked()
		}
		up.feeder, up.path, up.rooted, up.pruned = r.link.from, report.path, report.rooted, false
	})
	return nil
}

// goalLocked returns the LSN that this node should reach soon.
func (r *receiving) goalLocked() uint64 {
	if r.cfg.Shared && r.verified {
		// Any one writer may seal what nobody can verify.
		return min(r.headLocked(), lastOf(r.feederTip.Load()))
	}
	return r.headLocked()
}

func (r *receiving) applyAll(ctx context.Context) error {
	var items [][]byte
	for {
		item, err := r.reader.Next(ctx)
		if err != nil {
			return err
		}
		r.applying.Store(true)
		items = append(items[:0], item)
		for size := len(item); size < receiveBuffer && len(items) < maxDrain; size += len(item) {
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

// sendAcks reports both positions when one changes, and as a keep-alive.
func (r *receiving) sendAcks(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		r.mu.Lock()
		at, confirmed := r.viewLocked().prefix(r.tip), r.relay.UpstreamConfirmed()
		r.mu.Unlock()
		r.reader.Note(encodeNote(&pb.Ack{Applied: at.Seq, Confirmed: confirmed, Digest: at.Digest[:]}))
		if !wait.Sleep(ctx, ackInterval) {
			return
		}
		select {
		case <-r.ackDue:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// watchFeeder ends the stream if the feeder falls silent, and keeps the goal a
// tick behind the head, so that records in flight do not count as lag. It
// counts ticks and not time, so a pause of this process blames nobody.
func (r *receiving) watchFeeder(ctx context.Context) {
	var signs, head uint64
	for silence := time.Duration(0); wait.Sleep(ctx, tick); {
		if now := r.reports.Load() + r.reader.Progress(); now != signs {
			signs, silence = now, 0
		} else if silence += tick; silence >= r.svc.cfg.Timeout {
			r.stop(errSilent)
		}
		r.hear(ctx, r.link.from, r.feederTip.Load())
		r.setUpstream(ctx, func(up *upstream) {
			now := r.goalLocked()
			up.goal, head = min(max(up.goal, head), now), now
		})
	}
}

// watchStall ends the stream if records that exist do not arrive, and another
// node has them.
func (r *receiving) watchStall(ctx context.Context) {
	var wanted, lastApplied, lastBytes uint64
	// quiet counts since enough bytes arrived, and barren since a record did.
	var quiet, barren time.Duration
	for wait.Sleep(ctx, tick) {
		r.mu.Lock()
		applied, head, pinned := lastOf(r.tip), r.headLocked(), len(r.cfg.From) > 0
		r.mu.Unlock()
		excused := applied >= min(wanted, head) || r.applying.Load() || pinned
		quiet, barren = quiet+tick, barren+tick
		if bytes := r.reader.Progress(); excused || bytes-lastBytes >= minProgress {
			wanted, lastBytes, quiet = head, bytes, 0
		}
		if excused || applied > lastApplied {
			lastApplied, barren = applied, 0
		}
		if quiet < r.svc.cfg.Timeout && barren < barrenTimeouts*r.svc.cfg.Timeout<<r.patience {
			continue
		}
		if next := r.findAhead(ctx, r.link.from); next != "" && r.view().applied() < wanted {
			if r.next = next; quiet < r.svc.cfg.Timeout {
				r.patience = min(r.patience+1, maxPatience) // the slow link may be this node's own
			}
			r.stop(errStalled)
		}
		quiet, barren = 0, 0
	}
}
