package cascade

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

const (
	firstRetry = 50 * time.Millisecond
	// The longest pause between searches is a tick, and this for each peer asked.
	retryPerPeer = 50 * time.Millisecond
	// maxFeeders bounds the old feeders whose slots await release.
	maxFeeders      = 16
	maxReleasePause = 30 * time.Second
)

// upstream is what lies above this node in the tree.
type upstream struct {
	feeder peer.ID   // "" while there is none
	path   []peer.ID // never changed in place
	rooted bool
	goal   uint64 // below it, this node is catching up

	requested peer.ID // the last node asked for a slot
	pruned    bool
	current   bool   // no node that answered has a later record
	reason    string // why there is no feeder
}

// place is this node's place in the tree, which the follower keeps and others read.
type place struct {
	mu        sync.Mutex
	up        upstream
	moved     wait.Change             // of the path, or of the role
	interrupt context.CancelFunc      // ends the follower's run
	insisted  atomic.Pointer[peer.ID] // the only feeder to use before a promotion
}

// watch returns the place, and a channel that closes when this node moves.
func (p *place) watch() (upstream, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.up, p.moved.Next()
}

// set changes the place, unless the follower's run has been interrupted.
func (p *place) set(run context.Context, change func(*upstream)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if was := p.up; run.Err() == nil {
		if change(&p.up); was.rooted != p.up.rooted || !slices.Equal(was.path, p.up.path) {
			p.moved.Notify()
		}
	}
}

// leave makes the follower start over. It stays pruned only if keepPruned is set.
func (p *place) leave(keepPruned bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.interrupt()
	p.up = upstream{pruned: p.up.pruned && keepPruned}
	p.moved.Notify()
}

// notify has the followers sent a report now.
func (p *place) notify() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.moved.Notify()
}

// insist moves the follower to one node, whatever its pin, or with "" ends that.
func (p *place) insist(id peer.ID) {
	if old := p.insisted.Swap(&id); old != nil && *old != id || old == nil && id != "" {
		p.leave(true)
	}
}

// begin returns the context of the follower's next run, which leave ends.
func (p *place) begin(ctx context.Context) (run context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	run, p.interrupt = context.WithCancel(ctx)
	return run
}

// historyChanged leaves the place if a change bears on where this node belongs.
func (p *place) historyChanged(was, now history) {
	up, _ := p.watch()
	if was.follows() != now.follows() || was.leads() != now.leads() || !was.cfg.From.Equal(now.cfg.From) ||
		was.starts.Term() != now.starts.Term() && up.feeder == "" {
		p.leave(now.follows())
	}
}

// follower keeps this node attached to a feeder whenever it should have one.
type follower struct {
	log       *replica
	place     *place
	client    *client
	auditor   *auditor
	snapshots *snapshotStore

	// The rest outlives one search, and belongs to run.
	ranking ranking
	next    peer.ID   // the first to ask
	since   time.Time // when it last had a feeder, or started
	asked   int       // in the last search
}

func (f *follower) run(ctx context.Context) {
	if feeders := f.log.view().feeders; len(feeders) > 0 {
		f.next = feeders[len(feeders)-1]
	}
	for ctx.Err() == nil {
		run := f.place.begin(ctx)
		if f.log.view().follows() {
			f.follow(run)
		}
		<-run.Done()
	}
}

func (f *follower) follow(ctx context.Context) {
	f.since = time.Now()
	for backoff := (wait.Backoff{}); ctx.Err() == nil; {
		f.ranking.expire(time.Now())
		feeder, err := f.find(ctx)
		if feeder != nil {
			var useful bool
			if useful, err = f.use(ctx, feeder); useful {
				backoff.Reset()
			}
		}
		f.place.set(ctx, func(up *upstream) {
			*up = upstream{requested: up.requested, pruned: errors.Is(err, ErrPruned), current: errors.Is(err, errCurrent), reason: oneLine(err.Error())}
		})
		wait.Sleep(ctx, backoff.Next(firstRetry, tick+time.Duration(f.asked)*retryPerPeer))
	}
}

// use receives from a feeder until that ends, and judges the feeder.
func (f *follower) use(ctx context.Context, feeder *reply) (useful bool, err error) {
	_, confirmed := f.log.position()
	logger.Infow("following", "log", f.log.name, "feeder", feeder.from, "after", feeder.at.Seq, "confirmed", confirmed)
	began := time.Now()
	f.next = ""
	err = f.receive(ctx, feeder)
	f.since = time.Now()
	if ctx.Err() != nil {
		f.next = feeder.from // the change was on this side
		return false, err
	}
	logger.Infow("feeder lost", "log", f.log.name, "feeder", feeder.from, "err", err)
	h := f.log.view()
	upToDate := h.applied() == f.auditor.head(h) && f.since.Sub(began) > tick
	if useful = f.ranking.judge(feeder.from, err, h.applied() > feeder.at.Seq, upToDate, f.since); !errors.Is(err, ErrStorage) {
		err = fmt.Errorf("feeder %s: %w", feeder.from, err)
	}
	return useful, err
}

// rememberFeeder stores a node before it is asked for a slot, so that the slot
// is released even if this node crashes.
func (f *follower) rememberFeeder(ctx context.Context, id peer.ID) {
	f.place.set(ctx, func(up *upstream) { up.requested = id })
	if feeders := f.log.view().feeders; len(feeders) == 0 || feeders[len(feeders)-1] != id {
		f.log.enforce(func(h *history) {
			h.feeders = append(without(h.feeders, id), id)
			h.feeders = h.feeders[max(0, len(h.feeders)-maxFeeders):]
		})
	}
}

func without(ids []peer.ID, id peer.ID) []peer.ID {
	return slices.DeleteFunc(slices.Clone(ids), func(other peer.ID) bool { return other == id })
}

// releaseSlots tells old feeders to let go, once a new one holds this node's
// records or it needs none. It keeps trying, since they are often down.
func (f *follower) releaseSlots(ctx context.Context) {
	for backoff := (wait.Backoff{}); ; {
		var retry <-chan time.Time
		_, moved := f.place.watch()
		for _, id := range f.log.view().feeders {
			if !f.releaseSlot(ctx, id) && retry == nil {
				retry = time.After(backoff.Next(firstRetry, maxReleasePause))
			}
		}
		select {
		case <-retry:
		case <-moved:
			backoff.Reset()
		case <-ctx.Done():
			return
		}
	}
}

// releaseSlot reports false if the release is due and failed.
func (f *follower) releaseSlot(ctx context.Context, id peer.ID) bool {
	due := func(h history) bool {
		up, _ := f.place.watch()
		return up.requested != id && (up.feeder != "" || h.leads())
	}
	if !due(f.log.view()) {
		return true
	}
	if !f.release(ctx, id) {
		return false
	}
	f.log.enforce(func(h *history) {
		if due(*h) {
			h.feeders = without(h.feeders, id)
		}
	})
	return true
}

func (f *follower) release(ctx context.Context, id peer.ID) bool {
	r, err := f.client.ask(ctx, peer.AddrInfo{ID: id}, pb.Op_OP_RELEASE)
	return err == nil && r.answer != pb.Answer_ANSWER_UNAVAILABLE
}

// releaseAll asks every feeder to drop this node's slot, and returns those that
// have not after a timeout. A feeder refuses until it has seen the stream end.
func (f *follower) releaseAll(ctx context.Context) []peer.ID {
	ctx, cancel := context.WithTimeout(ctx, f.log.node.Timeout)
	defer cancel()
	feeders := slices.Clone(f.log.view().feeders)
	var asking sync.WaitGroup
	for i, id := range feeders {
		asking.Go(func() {
			for backoff := (wait.Backoff{}); !f.release(ctx, id); {
				if !wait.Sleep(ctx, backoff.Next(firstRetry, tick)) {
					return
				}
			}
			feeders[i] = ""
		})
	}
	asking.Wait()
	return without(feeders, "")
}
