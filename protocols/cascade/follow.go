package cascade

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

const (
	firstRetry = 50 * time.Millisecond
	// The longest pause between searches is a tick, and this for each peer asked.
	retryPerPeer = 50 * time.Millisecond
	// demotion is how long a feeder that failed is only a last resort.
	demotion = time.Minute
	// maxFeeders bounds the old feeders whose slots await release.
	maxFeeders      = 16
	maxReleasePause = 30 * time.Second
)

// upstream is this node's place in the tree.
type upstream struct {
	feeder peer.ID   // "" while there is none
	path   []peer.ID // never changed in place
	rooted bool
	goal   uint64 // below it, this node is catching up

	courted peer.ID // the last node asked for a slot
	pruned  bool
	reason  string // why there is no feeder
}

// seeker is the state that outlives one search.
type seeker struct {
	*Log
	demoted  map[peer.ID]time.Time
	next     peer.ID   // the first to ask
	since    time.Time // when it last had a feeder, or started
	asked    int       // in the last search
	patience int       // doublings of the time that one batch may take
}

func (l *Log) restartFollowingLocked() {
	l.interrupt()
	l.upstream = upstream{pruned: l.upstream.pruned && l.viewLocked().follows()}
	l.moved.fire()
}

// follow keeps this node attached to a feeder whenever it should have one.
func (l *Log) follow(ctx context.Context) {
	s := &seeker{Log: l, demoted: map[peer.ID]time.Time{}}
	if feeders := l.view().feeders; len(feeders) > 0 {
		s.next = feeders[len(feeders)-1]
	}
	for ctx.Err() == nil {
		run, interrupt := context.WithCancel(ctx)
		l.mu.Lock()
		l.restartFollowingLocked()
		l.interrupt = interrupt
		follows := l.viewLocked().follows()
		l.mu.Unlock()
		if follows {
			s.run(run)
		}
		<-run.Done()
	}
}

func (s *seeker) run(ctx context.Context) {
	s.since = time.Now()
	for pause := firstRetry; ; pause = min(2*pause, tick+time.Duration(s.asked)*retryPerPeer) {
		maps.DeleteFunc(s.demoted, func(_ peer.ID, at time.Time) bool { return time.Since(at) > demotion })
		link, err := s.find(ctx)
		if link != nil {
			var useful bool
			if useful, err = s.use(ctx, link); useful {
				pause = firstRetry
			}
		}
		s.setUpstream(ctx, func(up *upstream) {
			*up = upstream{courted: up.courted, pruned: errors.Is(err, ErrPruned), reason: oneLine(err.Error())}
		})
		if !wait.Sleep(ctx, wait.Jitter(pause)) {
			return
		}
	}
}

// use receives from a feeder until that ends, and judges the feeder.
func (s *seeker) use(ctx context.Context, link *link) (useful bool, err error) {
	logger.Infow("following", "log", s.name, "feeder", link.from, "after", link.at.Seq)
	began := time.Now()
	s.next = ""
	err = s.receive(ctx, link)
	s.since = time.Now()
	if ctx.Err() != nil {
		s.next = link.from // the change was on this side
		return false, err
	}
	logger.Infow("feeder lost", "log", s.name, "feeder", link.from, "err", err)
	s.mu.Lock()
	applied, head := lastOf(s.tip), s.headLocked()
	s.mu.Unlock()
	useful = applied > link.at.Seq || applied == head && time.Since(began) > tick
	if applied > link.at.Seq && !errors.Is(err, errStalled) {
		s.patience = 0
	}
	switch {
	case errors.Is(err, ErrStorage):
		return false, err // this node's own fault
	case !useful || errors.Is(err, errBadData) || errors.Is(err, errStalled):
		s.demoted[link.from] = time.Now()
	}
	return useful, fmt.Errorf("feeder %s: %w", link.from, err)
}

// setUpstream changes this node's place, unless the run has been interrupted.
func (l *Log) setUpstream(ctx context.Context, change func(*upstream)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	was := l.upstream
	change(&l.upstream)
	if was.rooted != l.upstream.rooted || !slices.Equal(was.path, l.upstream.path) {
		l.moved.fire()
	}
}

// court remembers a node before asking it for a slot, so that the slot is
// released even if this node crashes.
func (l *Log) court(ctx context.Context, id peer.ID) {
	l.setUpstream(ctx, func(up *upstream) { up.courted = id })
	if feeders := l.view().feeders; len(feeders) == 0 || feeders[len(feeders)-1] != id {
		l.enforce(func(d *durable) {
			d.feeders = append(without(d.feeders, id), id)
			d.feeders = d.feeders[max(0, len(d.feeders)-maxFeeders):]
		})
	}
}

func without(ids []peer.ID, id peer.ID) []peer.ID {
	return slices.DeleteFunc(slices.Clone(ids), func(other peer.ID) bool { return other == id })
}

// releaseSlots tells old feeders to let go, once a new one holds this node's
// records or it needs none. It keeps trying, since they are often down.
func (l *Log) releaseSlots(ctx context.Context) {
	for pause := firstRetry; ; pause = min(2*pause, maxReleasePause) {
		var retry <-chan time.Time
		l.mu.Lock()
		feeders, moved := l.feeders, l.moved.wait()
		l.mu.Unlock()
		for _, id := range feeders {
			if !l.releaseSlot(ctx, id) {
				retry = time.After(pause)
			}
		}
		select {
		case <-retry:
		case <-moved:
			pause = firstRetry
		case <-ctx.Done():
			return
		}
	}
}

// releaseSlot reports false if the release is due and failed.
func (l *Log) releaseSlot(ctx context.Context, id peer.ID) bool {
	due := func() bool {
		return l.upstream.courted != id && (l.upstream.feeder != "" || l.viewLocked().leads())
	}
	l.mu.Lock()
	release := due()
	l.mu.Unlock()
	if !release {
		return true
	}
	hello, _ := l.hello(pb.Op_OP_RELEASE)
	if r, err := l.ask(ctx, id, hello); err != nil || r.answer == pb.Answer_ANSWER_UNAVAILABLE {
		return false
	}
	l.enforce(func(d *durable) {
		if due() {
			d.feeders = without(d.feeders, id)
		}
	})
	return true
}
