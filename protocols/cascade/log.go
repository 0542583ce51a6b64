package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
	"github.com/foggara/foggara/protocols/flow"
	"github.com/foggara/foggara/protocols/heads"
)

// Log is one log on one node. It is safe for concurrent use, and lives until
// its Service closes.
type Log struct {
	svc     *Service
	self    peer.ID
	name    string
	dir     string
	genesis chain.Digest
	store   *store.Store
	topic   *heads.Topic // nil without gossip
	tasks   sync.WaitGroup
	sent    atomic.Uint64
	appends appendQueue

	// The locks, in the order in which they are taken.
	pruning semaphore // for moving base
	writing semaphore // for changing the tip, the terms, the role or the configuration
	saving  semaphore // for the state file
	mu      sync.Mutex

	durable
	tip     *chain.Seal // of the last batch applied, or nil
	resyncs uint64      // tells a reader that history was cut under it
	unsaved bool        // durable may differ from the state file
	fault   string
	damaged bool // fault is damage, which no later write clears

	relay     *Relay
	followers map[peer.ID]*follower
	lagFloor  uint64 // a slot below it is beyond the lag cap
	stale     bool   // the slots or the tip are ahead of the state file, which may wait

	heard     map[peer.ID]*hearing // each writer's highest seal
	conflicts map[peer.ID]*conflict
	upstream  upstream
	interrupt context.CancelFunc // makes the follower start over

	changed signal // the tip, the terms or the role
	moved   signal // this node's place in the tree

	ackDue, saveDue, auditDue bell
}

func (s *Service) newLog(name string) *Log {
	return &Log{
		svc: s, self: s.host.ID(), name: name, dir: s.cfg.fs.PathJoin(s.cfg.Dir, dirName(name)),
		genesis: chain.Genesis(s.cfg.Network, name),
		appends: appendQueue{due: newBell()},
		pruning: make(semaphore, 1), writing: make(semaphore, 1), saving: make(semaphore, 1),
		relay: NewRelay(s.host.ID()), followers: map[peer.ID]*follower{},
		heard: map[peer.ID]*hearing{}, conflicts: map[peer.ID]*conflict{},
		interrupt: func() {},
		ackDue:    newBell(), saveDue: newBell(), auditDue: newBell(),
	}
}

func (l *Log) start() error {
	tasks := []func(context.Context){l.commitAppends, l.follow, l.releaseSlots, l.maintain, l.auditConflicts}
	if l.svc.gossip != nil {
		listed := func(id peer.ID) bool { return slices.Contains(l.view().cfg.Writers, id) }
		var err error
		if l.topic, err = l.svc.gossip.Join(topicPrefix+l.name, heads.WithProtected(listed)); err != nil {
			return fmt.Errorf("log %q: join its topic: %w", l.name, err)
		}
		tasks = append(tasks, l.announce, l.listen)
	}
	for _, task := range tasks {
		l.tasks.Go(func() { task(l.svc.ctx) })
	}
	return nil
}

// close runs after the service's context and its handlers have ended.
func (l *Log) close() error {
	l.tasks.Wait()
	if l.topic != nil {
		l.topic.Leave()
	}
	// Calls in progress finish first. Later ones see that the context has ended.
	for _, lock := range []semaphore{l.pruning, l.writing} {
		_ = lock.acquire(context.Background())
		defer lock.release()
	}
	if err := l.saveIfStale(); err != nil {
		logger.Warnw("slots not saved; they hold more than they need to", "log", l.name, "err", err)
	}
	_ = l.saving.acquire(context.Background())
	defer l.saving.release()
	return l.store.Close()
}

// lock takes one of the log's semaphores, unless the service has closed.
func (l *Log) lock(ctx context.Context, lock semaphore) error {
	if err := lock.acquire(ctx); err != nil {
		return err
	}
	if l.svc.ctx.Err() != nil {
		lock.release()
		return ErrClosed
	}
	return nil
}

// Name returns the log's name.
func (l *Log) Name() string { return l.name }

// view is the log at one moment. Nothing in it changes in place.
type view struct {
	durable
	self    peer.ID
	genesis chain.Digest
	tip     *chain.Seal
	resyncs uint64
}

func (l *Log) view() view {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.viewLocked()
}

func (l *Log) viewLocked() view { return view{l.durable, l.self, l.genesis, l.tip, l.resyncs} }

// watch returns a view, and a channel that closes when it is out of date.
func (l *Log) watch() (view, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.viewLocked(), l.changed.wait()
}

// await waits for a channel of watch.
func (l *Log) await(ctx context.Context, changed <-chan struct{}) error {
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-l.svc.ctx.Done():
		return ErrClosed
	}
}

// lastOf returns the LSN of a seal, which is 0 for none.
func lastOf(s *chain.Seal) uint64 {
	if s == nil {
		return 0
	}
	return s.Last
}

func (v view) applied() uint64 { return lastOf(v.tip) }

// prefix returns the position of a seal, which is the log's start for none.
func (v view) prefix(s *chain.Seal) flow.Prefix {
	if s == nil {
		return flow.Prefix{Digest: v.genesis}
	}
	return flow.Prefix{Seq: s.Last, Digest: s.Digest}
}

// end returns the bookmark of the last record.
func (v view) end() Bookmark {
	if v.tip == nil {
		return Bookmark{Term: v.starts.Term()}
	}
	return Bookmark{Term: v.tip.Term, LSN: v.tip.Last}
}

func (v view) role() Role {
	if v.writeTerm == v.starts.Term() && v.cfg.active(v.self) {
		return RoleWriter
	}
	return RoleFollower
}

// leads reports whether this node is the top of a tree.
func (v view) leads() bool { return v.role() == RoleWriter && v.fork == nil }

// follows reports whether this node should have a feeder.
func (v view) follows() bool { return v.role() == RoleFollower && v.fork == nil && !v.awaitsVerify() }

func (v view) awaitsVerify() bool { return v.verified && v.cfg.Verify == nil }

// Status returns a snapshot. It does no I/O.
func (l *Log) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	v, up := l.viewLocked(), l.upstream
	st := Status{
		Name: l.name, Shared: v.cfg.Shared, Role: v.role(), State: StateOK, Fault: l.fault,
		Term: v.starts.Term(), Writer: v.cfg.owner(v.starts.Term()),
		First: lastOf(v.base) + 1, Applied: v.applied(), Confirmed: l.relay.UpstreamConfirmed(), Head: l.headLocked(),
		Digest: v.prefix(v.tip).Digest, Bytes: l.store.Bytes(), SentBytes: l.sent.Load(),
		Feeder: up.feeder, Path: slices.Clone(up.path), Slots: l.slotsLocked(),
	}
	for _, w := range slices.Sorted(maps.Keys(l.conflicts)) {
		st.Conflicts = append(st.Conflicts, l.conflicts[w].Conflict)
	}
	switch {
	case v.fork != nil && v.fork.damaged:
		st.Fault = l.errDamaged(v.fork.reason).Error()
		st.State, st.Reason = StateDiverged, st.Fault
	case v.fork != nil:
		st.State, st.Reason = StateDiverged, v.fork.reason+": "+resyncRemedy
	case v.role() == RoleWriter:
	case v.awaitsVerify():
		st.State, st.Reason = StateNoFeeder, "the log had a Verify function: open it with one again"
	case up.pruned:
		st.State = StatePruned
		st.Reason = fmt.Sprintf("no reachable feeder has record %d: %s", v.applied()+1, resyncRemedy)
	case up.feeder == "":
		st.State, st.Reason = StateNoFeeder, cmp.Or(up.reason, "looking for a feeder")
	case v.applied() < up.goal:
		st.State, st.Reason = StateCatchingUp, fmt.Sprintf("at record %d of %d", v.applied(), max(st.Head, up.goal))
	}
	return st
}

// oneLine makes text that a peer or the application had a hand in fit for a status.
func oneLine(s string) string { return text.Clean(fmt.Sprintf("%.500s", s)) }

const resyncRemedy = "resync the log (foggara log resync)"

func damageCause(err error) string {
	return oneLine(strings.TrimPrefix(err.Error(), store.ErrDamaged.Error()+": "))
}

func (l *Log) errDamaged(cause string) error {
	return fmt.Errorf("log %q: the stored log is %w: %s: %s to fetch it from other nodes", l.name, ErrDamaged, cause, resyncRemedy)
}

func (l *Log) errDiverged(fork *divergence) error {
	if fork.damaged {
		return l.errDamaged(fork.reason)
	}
	return fmt.Errorf("log %q: %w: %s: %s", l.name, ErrDiverged, fork.reason, resyncRemedy)
}

// storeError gives a failure of the store its sentinel and remedy, and shows
// it in the status.
func (l *Log) storeError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrClosed) && l.svc.ctx.Err() != nil:
		return ErrClosed
	case errors.Is(err, store.ErrDamaged):
		err = l.errDamaged(damageCause(err))
	default:
		err = fmt.Errorf("log %q: %w: %w: free some space or repair the disk, then try again", l.name, ErrStorage, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if fault := text.Clean(err.Error()); fault != l.fault && !l.damaged {
		logger.Errorw("storage fault", "err", fault)
		l.fault, l.damaged = fault, errors.Is(err, ErrDamaged)
	}
	return err
}

// commit syncs batches that continue the log, and only then shows them. The
// caller holds l.writing. A check, if given, runs during the sync, and refuses
// the batches with errBadData.
func (l *Log) commit(batches []chain.Batch, check func() error) error {
	l.mu.Lock()
	unsaved := l.unsaved
	l.mu.Unlock()
	if unsaved { // a term's start must reach the disk before its records
		if err := l.update(nil); err != nil {
			return err
		}
	}
	if err := l.store.Append(batches, check); errors.Is(err, errBadData) {
		return err
	} else if err != nil {
		return l.storeError(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.damaged {
		l.fault = ""
	}
	l.stale = true
	l.setTipLocked(batches[len(batches)-1].Seal)
	return nil
}

func (l *Log) setTipLocked(tip *chain.Seal) {
	l.tip = tip
	l.relay.RecordApplied(lastOf(tip))
	l.ackDue.ring()
	l.changed.fire()
}
