package cascade

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

const (
	stateFile  = "state"
	recordsDir = "records"
)

var errNoState = errors.New("no state file")

// durable is what the state file holds, apart from the slots. A change
// replaces a field, and never alters what it points to.
type durable struct {
	cfg      LogConfig
	verified bool // cfg had a Verify, even if a restart lost it
	starts   chain.Lineage
	// writeTerm is the term in which this node appends. It is stored, and not
	// derived from the terms, so that a wiped disk never resumes a term.
	writeTerm uint64
	base      *chain.Seal // of the last batch pruned, or nil
	fork      *divergence
	feeders   []peer.ID // they may hold a slot for this node; oldest first
}

type divergence struct {
	reason  string
	valid   uint64  // records up to here are not in dispute
	witness peer.ID // has the other history, if the fork may lie above valid
	damaged bool    // the database could not be opened
}

func (l *Log) path(name string) string { return l.svc.cfg.fs.PathJoin(l.dir, name) }

// update syncs the state file with a change, and only then makes the change.
// It may call change twice. A nil change just saves.
func (l *Log) update(change func(*durable)) error {
	_ = l.saving.acquire(context.Background())
	defer l.saving.release()
	l.mu.Lock()
	next := l.durable
	if change != nil {
		change(&next)
	}
	state := l.encodeLocked(next)
	l.stale = false
	l.mu.Unlock()

	b, err := proto.Marshal(state)
	if err == nil {
		err = l.storeError(store.WriteState(l.svc.cfg.fs, l.path(stateFile), b))
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		// The file may have the change all the same, and no record must follow that.
		l.unsaved, l.stale = l.unsaved || change != nil, true
		return err
	}
	if l.unsaved = false; change != nil {
		l.changeLocked(change)
	}
	return nil
}

// enforce makes a change that cannot wait for the disk, such as an end to
// appending. If the save fails it is tried again.
func (l *Log) enforce(change func(*durable)) {
	l.mu.Lock()
	l.changeLocked(change)
	l.mu.Unlock()
	_ = l.update(func(*durable) {}) // a failure counts as a change's, and the status shows it
}

// changeLocked makes a change, and tells whoever it concerns.
func (l *Log) changeLocked(change func(*durable)) {
	was := l.viewLocked()
	change(&l.durable)
	if lastOf(l.base) > lastOf(l.tip) { // an empty log that starts in the middle
		l.setTipLocked(l.base)
	}
	now := l.viewLocked()
	newTerm := was.starts.Term() != now.starts.Term()
	if newTerm {
		clear(l.heard)
	}
	if now.fork != nil {
		l.stopFeedingLocked()
	}
	if was.follows() != now.follows() || was.leads() != now.leads() || !was.cfg.From.Equal(now.cfg.From) ||
		newTerm && l.upstream.feeder == "" {
		l.restartFollowingLocked()
	}
	l.changed.fire()
}

func (l *Log) saveIfStale() error {
	l.mu.Lock()
	moved := l.unsaved || l.stale
	l.mu.Unlock()
	if !moved {
		return nil
	}
	return l.update(nil)
}

func (l *Log) encodeLocked(d durable) *pb.State {
	state := &pb.State{
		Network: l.svc.cfg.Network, Name: l.name, Node: []byte(l.self),
		Writers: encodeIDs(d.cfg.Writers), Shared: d.cfg.Shared, From: d.cfg.From.Bytes(), RetainBytes: d.cfg.RetainBytes,
		Verified: d.verified, Starts: chain.JoinSeals(d.starts...), Writing: d.writeTerm, Base: chain.JoinSeals(d.base),
		Feeders: encodeIDs(d.feeders), Applied: lastOf(l.tip),
	}
	for _, r := range d.cfg.Retired {
		state.Retired = append(state.Retired, &pb.Retirement{Writer: []byte(r.Writer), Lsn: r.LSN, Digest: r.Digest[:]})
	}
	if d.fork != nil {
		state.Divergence = &pb.Divergence{Reason: d.fork.reason, Valid: d.fork.valid, Witness: []byte(d.fork.witness), Damaged: d.fork.damaged}
	}
	for id, f := range l.followers {
		slot := &pb.Slot{Id: []byte(id), Confirmed: f.confirmed, Applied: f.applied, Preferred: f.preferred}
		if f.session == nil {
			slot.AbsentSince = f.absentSince.Unix()
		}
		state.Slots = append(state.Slots, slot)
	}
	return state
}

func decodeState(state *pb.State) (d durable, err error) {
	d = durable{
		cfg:      LogConfig{Name: state.Name, Shared: state.Shared, RetainBytes: state.RetainBytes},
		verified: state.Verified, writeTerm: state.Writing,
	}
	var errs [5]error
	d.cfg.Writers, errs[0] = decodeIDs(state.Writers)
	d.feeders, errs[1] = decodeIDs(state.Feeders)
	d.starts, errs[2] = chain.ParseSeals(state.Starts)
	d.base, errs[3] = parseBatchSeal(state.Base)
	if len(state.From) > 0 {
		d.cfg.From, errs[4] = multiaddr.NewMultiaddrBytes(state.From)
	}
	for _, r := range state.Retired {
		retired := Retirement{Writer: peer.ID(r.Writer), LSN: r.Lsn}
		copy(retired.Digest[:], r.Digest)
		d.cfg.Retired = append(d.cfg.Retired, retired)
	}
	if f := state.Divergence; f != nil {
		d.fork = &divergence{reason: text.Clean(f.Reason), valid: f.Valid, witness: peer.ID(f.Witness), damaged: f.Damaged}
	}
	if err := errors.Join(errs[:]...); err != nil {
		return d, err
	}
	return d, d.cfg.Check()
}

// create stores a new log. The state file comes last, and makes it exist.
func (l *Log) create(cfg LogConfig) error {
	l.durable = durable{cfg: cfg, verified: cfg.Verify != nil, writeTerm: firstTerm(cfg, l.self)}
	if err := l.openStore(nil); err != nil {
		return err
	}
	if l.tip != nil {
		l.setAside(fmt.Errorf("%w: it has records but no state file", store.ErrDamaged))
	}
	if err := l.update(nil); err != nil {
		return errors.Join(err, l.store.Close())
	}
	return nil
}

// firstTerm returns the term in which a node writes a new log, or 0.
func firstTerm(cfg LogConfig, self peer.ID) uint64 {
	if i := slices.Index(cfg.Writers, self); i == 0 || i > 0 && cfg.Shared {
		return 1
	}
	return 0
}

func (l *Log) load() error {
	b, err := store.ReadState(l.svc.cfg.fs, l.path(stateFile))
	var state pb.State
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errNoState
	case errors.Is(err, ErrNewerFormat):
		return fmt.Errorf("log %q in %s: its %w: upgrade foggara", l.name, l.dir, err)
	case err != nil && !errors.Is(err, store.ErrDamaged):
		return fmt.Errorf("log %q: read its state: %w", l.name, err)
	case err == nil:
		if err = proto.Unmarshal(b, &state); err == nil {
			l.durable, err = decodeState(&state)
		}
	}
	if err != nil {
		return fmt.Errorf("log %q: the stored log is %w: %s: move %s away and follow the log again", l.name, ErrDamaged, damageCause(err), l.dir)
	}
	if state.Network != l.svc.cfg.Network || state.Name != l.name {
		return fmt.Errorf("%w: %s holds log %q of network %q, and this node is on %q: move it away or use another directory",
			ErrConfig, l.dir, state.Name, state.Network, l.svc.cfg.Network)
	}
	if err := l.openStore(&state); err != nil {
		return err
	}
	if peer.ID(state.Node) != l.self {
		// A copy of another node's log is a quick start, but its role and slots are that node's.
		l.writeTerm, l.feeders, state.Slots = 0, nil, nil
	}
	l.checkTail(state.Applied)
	for _, slot := range state.Slots {
		f := &follower{applied: min(slot.Applied, lastOf(l.tip)), absentSince: time.Now(), preferred: slot.Preferred, stored: true}
		f.confirmed = min(slot.Confirmed, f.applied)
		if slot.AbsentSince != 0 {
			f.absentSince = time.Unix(slot.AbsentSince, 0)
		}
		l.followers[peer.ID(slot.Id)] = f
		l.placeLocked(peer.ID(slot.Id))
	}
	return nil
}

// checkTail reports records that were synced and are gone. Pebble takes some
// damage in its WAL for a torn tail, and trims it without a word.
func (l *Log) checkTail(synced uint64) {
	v := l.viewLocked()
	if v.applied() >= synced || v.fork != nil {
		return
	}
	reason := fmt.Sprintf("this node had synced LSN %d, but its disk ends at %d", synced, v.applied())
	logger.Errorw("records lost", "log", l.name, "reason", reason)
	if v.role() == RoleWriter { // it must not seal those LSNs again
		l.fork, l.unsaved = &divergence{reason: reason, valid: v.applied()}, true
	} else {
		l.fault = fmt.Sprintf("log %q: the stored log is %s: %s: it fetches the rest again", l.name, ErrDamaged, reason)
	}
}

// setAside keeps a log that cannot be read from being used, without stopping
// the node. It then waits for a resync, as a diverged one does.
func (l *Log) setAside(damage error) {
	_ = l.storeError(damage) // the status shows it
	l.fork = &divergence{reason: damageCause(damage), damaged: true}
}

// dropUnapplied removes what was written but never applied, and must not be
// now. synced is the tip that the state file has.
func (l *Log) dropUnapplied(synced uint64) error {
	last, err := l.store.SealUpTo(math.MaxUint64)
	var keep uint64
	switch v := l.viewLocked(); {
	case err != nil || last == nil:
		return err
	case last.Verify(l.genesis) != nil:
		// A crash kept an eager batch from being removed. It can only be the last one.
		logger.Warnw("dropped a last batch whose signature is wrong", "log", l.name, "first", last.First)
		keep = last.Last - 1
	case v.fork == nil && last.Last > synced && last.Term <= v.starts.Term() && (!v.starts.Admits(last) || v.permits(last) != nil):
		// A write that failed reached the disk. Any later one would have removed
		// it, so the tip has not moved since the term or the writers were saved.
		logger.Warnw("dropped a failed write that the log no longer admits", "log", l.name, "after", synced)
		keep = synced
	default:
		return nil
	}
	_ = l.storeError(l.store.Truncate(keep)) // they are hidden, and the status shows it
	return nil
}

// openStore opens the records that go with a state file, or with none.
func (l *Log) openStore(state *pb.State) (err error) {
	var tip *chain.Seal
	l.store, err = store.Open(l.svc.cfg.fs, l.path(recordsDir))
	// Records that are set aside may be another log's, so their seals say nothing.
	if err == nil && state != nil && !state.Divergence.GetDamaged() {
		err = l.dropUnapplied(state.Applied)
	}
	if err == nil {
		tip, err = l.store.SealUpTo(math.MaxUint64)
	}
	switch {
	case errors.Is(err, store.ErrDamaged):
		l.setAside(err)
		l.setTipLocked(l.base)
		return nil
	case err != nil && l.store != nil:
		return errors.Join(l.storeError(err), l.store.Close())
	case err != nil:
		return l.storeError(err)
	}
	if lastOf(tip) <= lastOf(l.base) {
		tip = l.base
	}
	l.setTipLocked(tip)
	// A crash may have come between storing the base and removing what is below it.
	_, err = l.store.Prune(lastOf(l.base))
	_ = l.storeError(err) // the status shows it
	return nil
}
