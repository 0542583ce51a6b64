package cascade

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

// replica is this node's copy of a log. It keeps the history and the slots in
// step with the records and the state file on disk.
type replica struct {
	name, dir string
	genesis   chain.Digest
	node      Config
	tasks     *tasks.Group // cancelled when the log closes
	store     *store.Store
	stores    *store.Shared
	// onChange is called under mu, after any change but new records.
	onChange        func(was, now history)
	ackDue, saveDue chan struct{}

	// The locks, in the order in which they are taken.
	writing lock                // for changing the tip, the terms, the role or the configuration
	saving  *semaphore.Weighted // for the state file
	mu      sync.Mutex

	history history
	changed wait.Change // of history
	slots   *slots
	saved   *pb.State // what the state file holds
	unsaved bool      // the state file may contradict history
	fault   string
	damaged bool // fault is damage, which no later write clears
}

func newReplica(ctx context.Context, self peer.ID, node Config, stores *store.Shared, name string) *replica {
	genesis, group := chain.Genesis(node.Network, name), tasks.New(ctx)
	return &replica{
		name: name, dir: node.fs.PathJoin(node.Dir, dirName(name)), genesis: genesis, node: node, stores: stores, tasks: group,
		onChange: func(_, _ history) {}, ackDue: make(chan struct{}, 1), saveDue: make(chan struct{}, 1),
		writing: newLock(group), saving: semaphore.NewWeighted(1),
		history: history{self: self, genesis: genesis}, slots: newSlots(self, node),
	}
}

func (r *replica) path(name string) string { return r.node.fs.PathJoin(r.dir, name) }

func (r *replica) view() history {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.history
}

// watch returns the history, and a channel that closes when it is out of date.
func (r *replica) watch() (history, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.history, r.changed.Next()
}

// position returns the history, and how much of it this node and all below it have synced.
func (r *replica) position() (history, Bookmark) {
	r.mu.Lock()
	defer r.mu.Unlock()
	holds := r.slots.holds
	return r.history, holds.UpstreamBookmark(r.history.starts.TermAt(holds.UpstreamConfirmed()))
}

// await waits for a channel to close, unless ctx ends or the log closes.
func (r *replica) await(ctx context.Context, changed <-chan struct{}) error {
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-r.tasks.Context().Done():
		return ErrClosed
	}
}

// within returns a context that also ends after a limit, or when the log closes.
func (r *replica) within(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	stop := context.AfterFunc(r.tasks.Context(), cancel)
	return ctx, func() { stop(); cancel() }
}

// ended returns an error if ctx has ended or the log has closed.
func (r *replica) ended(ctx context.Context) error {
	if ctx.Err() == nil && r.tasks.Cancelled() {
		return ErrClosed
	}
	return ctx.Err()
}

// prefers reports whether a peer is a writer or trusted, and so no stranger.
func (r *replica) prefers(id peer.ID) bool {
	return r.view().cfg.active(id) || r.node.Preferred != nil && r.node.Preferred(id)
}

// withSlots runs f under the lock, and has the feeder told if that moves what
// this node confirms.
func (r *replica) withSlots(f func(*slots, history)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.slots.holds.UpstreamConfirmed()
	if f(r.slots, r.history); r.slots.holds.UpstreamConfirmed() != before {
		wait.Signal(r.ackDue)
	}
}

// write runs f as the only one that may change the tip, the terms, the role or the configuration.
func (r *replica) write(ctx context.Context, f func(history) error) error {
	return r.writing.do(ctx, func() error { return f(r.view()) })
}

// change alters the history in memory, and tells whoever it concerns.
func (r *replica) change(change func(*history)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	was, h := r.history, &r.history
	if change(h); h.resyncs != was.resyncs {
		r.slots.reset()
	}
	if h.fork != nil {
		for _, id := range r.slots.seated.Downstreams() {
			r.slots.leave(id, time.Now())
		}
	}
	r.setTipLocked(h.tip)
	r.onChange(was, *h)
}

func (r *replica) setTipLocked(tip *chain.Seal) {
	h := &r.history
	if h.tip = tip; lastOf(tip) <= lastOf(h.base) { // all is pruned, or an empty log starts in the middle
		h.tip = h.base
	}
	r.slots.cover(lastOf(h.base), h.applied())
	wait.Signal(r.ackDue)
	r.changed.Notify()
}

// update syncs the state file with a change, and only then makes the change.
// It calls change twice.
func (r *replica) update(change func(*history)) error { return r.saveIf(nil, change) }

// enforce makes a change that cannot wait for the disk, such as an end to
// appending. If the save fails it is tried again.
func (r *replica) enforce(change func(*history)) {
	r.change(change)
	_ = r.update(func(*history) {}) // a failure counts as a change's, and the status shows it
}

// save syncs the state file, if it is out of date.
func (r *replica) save() error {
	return r.saveIf(func(next *pb.State) bool { return r.unsaved || !proto.Equal(next, r.saved) }, nil)
}

// saveSlot syncs a slot that is new or lower. One that is neither needs no
// write, so a node with a full disk still feeds its followers.
func (r *replica) saveSlot(id peer.ID, confirmed uint64) error {
	covers := func(s *pb.Slot) bool { return peer.ID(s.Id) == id && s.Confirmed <= confirmed }
	return r.saveIf(func(*pb.State) bool { return !slices.ContainsFunc(r.saved.GetSlots(), covers) }, nil)
}

// saveIf writes the state file if due, which runs under mu, is nil or says so.
func (r *replica) saveIf(due func(next *pb.State) bool, change func(*history)) error {
	_ = r.saving.Acquire(context.Background(), 1)
	defer r.saving.Release(1)
	r.mu.Lock()
	next := r.history
	if change != nil {
		change(&next)
	}
	state := encodeState(r.node.Network, next, r.slots)
	skip := due != nil && !due(state)
	r.mu.Unlock()
	if skip {
		return nil
	}
	b, err := proto.Marshal(state)
	if err == nil {
		err = r.storeError(store.WriteState(r.node.fs, r.path(stateFile), b))
	}
	r.mu.Lock()
	// After a failure the file may have the change all the same, and no record must follow that.
	if r.unsaved = err != nil && (r.unsaved || change != nil); err == nil {
		r.saved = state
	}
	r.mu.Unlock()
	if err == nil && change != nil {
		r.change(change)
	}
	return err
}

// commit syncs batches that continue the log, and only then shows them. The
// caller is in write. A check, if given, runs during the sync, and refuses the
// batches with errBadData.
func (r *replica) commit(batches []chain.Batch, check func() error) error {
	r.mu.Lock()
	unsaved := r.unsaved
	r.mu.Unlock()
	if unsaved { // a term's start must reach the disk before its records
		if err := r.save(); err != nil {
			return err
		}
	}
	if err := r.store.Append(batches, check); errors.Is(err, errBadData) {
		return err
	} else if err != nil {
		return r.storeError(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.damaged {
		r.fault = ""
	}
	r.setTipLocked(batches[len(batches)-1].Seal)
	return nil
}

// moveBase stores a later base, unless a slot has come to hold the records below
// it. It moves in memory first, so that no slot registers there during the save.
func (r *replica) moveBase(base *chain.Seal) (held bool, err error) {
	var old *chain.Seal
	r.change(func(h *history) {
		if old, held = h.base, base.Last > r.slots.holds.UpstreamConfirmed(); !held {
			h.base = base
		}
	})
	if err = r.save(); err != nil {
		r.change(func(h *history) { h.base = old })
	}
	return held, err
}

// cut drops the records above tip and every slot. A crash or a failure on the
// way leaves a log that needs another resync, and never one with a hole.
func (r *replica) cut(tip *chain.Seal, drop func() error) error {
	r.change(func(h *history) { h.tip, h.resyncs = tip, h.resyncs+1 })
	if err := drop(); err != nil {
		return r.storeError(err)
	}
	r.enforce(func(h *history) {
		if h.fork, h.writeTerm = nil, 0; tip == nil {
			h.base, h.tip, h.missed, h.resyncs = nil, nil, 0, h.resyncs+1
		}
		r.fault, r.damaged = "", false
	})
	return r.save()
}

// lastFault returns the last failure of the store, and whether it is damage.
func (r *replica) lastFault() (fault string, damaged bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fault, r.damaged
}

// storeError gives a failure of the store its sentinel and remedy, and shows
// it in the status.
func (r *replica) storeError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrClosed) && r.tasks.Cancelled():
		return ErrClosed
	case errors.Is(err, store.ErrDamaged):
		err = errDamaged(r.name, damageCause(err))
	default:
		err = fmt.Errorf("log %q: %w: %w: free some space or repair the disk, then try again", r.name, ErrStorage, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if fault := text.Clean(err.Error()); fault != r.fault && !r.damaged {
		logger.Errorw("storage fault", "err", fault)
		r.fault, r.damaged = fault, errors.Is(err, ErrDamaged)
	}
	return err
}

// batches returns at least one of h's batches, starting with the one that
// holds the record above after, which h must have applied.
func (r *replica) batches(h history, after uint64, limit int) ([]chain.Batch, error) {
	return r.batchesFrom(r.store.Read, h, after, limit)
}

func (r *replica) batchesFrom(read func(uint64, int) ([]chain.Batch, error), h history, after uint64, limit int) ([]chain.Batch, error) {
	batches, err := read(after, limit)
	// Pruning and a resync show themselves before they touch the store.
	switch now := r.view(); {
	case now.resyncs != h.resyncs:
		return nil, errResynced(r.name)
	case after < lastOf(now.base):
		return nil, fmt.Errorf("log %q: %w: the oldest one held is %d, and %d is needed", r.name, ErrPruned, now.base.Last+1, after+1)
	case err != nil:
		return nil, r.storeError(err)
	}
	for i, b := range batches {
		if b.Seal.First > after+1 || b.Seal.Last > h.applied() {
			batches = batches[:i]
			break
		}
		after = b.Seal.Last
	}
	if len(batches) == 0 {
		return nil, r.storeError(fmt.Errorf("%w: record %d is missing", store.ErrDamaged, after+1))
	}
	return batches, nil
}

// digestAt returns this node's digest at an LSN that h has applied.
func (r *replica) digestAt(h history, lsn uint64) (chain.Digest, error) {
	switch lsn {
	case 0:
		return r.genesis, nil
	case h.applied():
		return h.tip.Digest, nil
	case lastOf(h.base):
		return h.base.Digest, nil
	}
	batches, err := r.batches(h, lsn-1, 1)
	if err != nil {
		return chain.Digest{}, err
	}
	return batches[0].DigestAt(lsn), nil
}
