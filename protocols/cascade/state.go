package cascade

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

const (
	stateFile  = "state"
	recordsDir = "records"
	// tempSuffix marks a log's directory while it is created or removed.
	tempSuffix = ".tmp"
)

var errNoState = errors.New("no state file")

func encodeState(network string, h history, s *slots) *pb.State {
	state := &pb.State{
		Network: network, Name: h.cfg.Name, Node: []byte(h.self),
		Writers: encodeIDs(h.cfg.Writers), Shared: h.cfg.Shared, From: h.cfg.From.Bytes(), RetainBytes: h.cfg.RetainBytes,
		Verified: h.verified, Starts: chain.JoinSeals(h.starts...), Writing: h.writeTerm, Base: chain.JoinSeals(h.base),
		Feeders: encodeIDs(h.feeders), Applied: h.applied(), Running: h.running, Missed: h.missed,
	}
	for _, r := range h.cfg.Retired {
		state.Retired = append(state.Retired, &pb.Retirement{Writer: []byte(r.Writer), Lsn: r.LSN, Digest: r.Digest[:]})
	}
	if f := h.fork; f != nil {
		state.Divergence = &pb.Divergence{Reason: f.reason, Valid: f.valid, Witness: []byte(f.witness), Damaged: f.damaged, Differs: f.differs}
	}
	for _, id := range slices.Sorted(maps.Keys(s.followers)) {
		f := s.followers[id]
		slot := &pb.Slot{Id: []byte(id), Confirmed: f.confirmed, Applied: f.applied, Preferred: f.preferred}
		if f.session == nil {
			slot.AbsentSince = f.absentSince.Unix()
		}
		state.Slots = append(state.Slots, slot)
	}
	return state
}

// decodeState fills in what a state file holds of a history.
func decodeState(state *pb.State, h *history) error {
	h.cfg = LogConfig{Name: state.Name, Shared: state.Shared, RetainBytes: state.RetainBytes}
	h.verified, h.writeTerm, h.missed = state.Verified, state.Writing, state.Missed
	var errs [5]error
	h.cfg.Writers, errs[0] = decodeIDs(state.Writers)
	h.feeders, errs[1] = decodeIDs(state.Feeders)
	h.starts, errs[2] = chain.ParseSeals(state.Starts)
	h.base, errs[3] = parseBatchSeal(state.Base)
	if len(state.From) > 0 {
		h.cfg.From, errs[4] = multiaddr.NewMultiaddrBytes(state.From)
	}
	for _, r := range state.Retired {
		retired := Retirement{Writer: peer.ID(r.Writer), LSN: r.Lsn}
		copy(retired.Digest[:], r.Digest)
		h.cfg.Retired = append(h.cfg.Retired, retired)
	}
	if f := state.Divergence; f != nil {
		h.fork = &divergence{reason: text.Clean(f.Reason), valid: f.Valid, witness: peer.ID(f.Witness), damaged: f.Damaged, differs: f.Differs}
	}
	return cmp.Or(errors.Join(errs[:]...), h.cfg.Check())
}

// create stores a new log. Its directory appears whole or not at all, so one
// without a state file has lost it.
func (r *replica) create() error {
	h, disk, temp := &r.history, r.node.fs, r.dir+tempSuffix
	r.saved = encodeState(r.node.Network, *h, r.slots)
	b, err := proto.Marshal(r.saved)
	if err == nil {
		err = store.MakeDir(disk, temp)
	}
	if err == nil {
		err = store.WriteState(disk, disk.PathJoin(temp, stateFile), b)
	}
	if err == nil {
		err = store.Rename(disk, temp, r.dir)
	}
	if err = r.storeError(err); err == nil {
		err = r.open()
	}
	if err == nil {
		if err = r.save(); err != nil {
			_ = r.store.Close() // it is empty
		}
	}
	if err != nil {
		_, _ = disk.RemoveAll(temp), r.erase() // err says more
	}
	return err
}

// erase deletes the log's directory, which first loses its name, so that a crash
// leaves no part of a log.
func (r *replica) erase() error {
	disk, temp := r.node.fs, r.dir+tempSuffix
	if err := cmp.Or(disk.RemoveAll(temp), store.Rename(disk, r.dir, temp)); err != nil {
		return err
	}
	return disk.RemoveAll(temp)
}

// read takes in the state file, and checks that no file of the log is lost. It
// returns errNoState if there is no such log.
func (r *replica) read() error {
	disk, h, state := r.node.fs, &r.history, &pb.State{}
	lost := func(err error) error {
		return fmt.Errorf("log %q: the stored log is %w: %w: put that back, or move %s away and follow the log again", r.name, ErrDamaged, err, r.dir)
	}
	if err := store.Reachable(disk, r.path(stateFile)); err != nil {
		return lost(err)
	}
	if _, err := disk.Stat(r.dir); err != nil {
		return errNoState
	}
	b, err := store.ReadState(disk, r.path(stateFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return lost(fmt.Errorf("%s is missing", r.path(stateFile)))
	case errors.Is(err, ErrNewerFormat):
		return fmt.Errorf("log %q in %s: its %w: upgrade foggara", r.name, r.dir, err)
	case err != nil && !errors.Is(err, store.ErrDamaged):
		return fmt.Errorf("log %q: read its state: %w", r.name, err)
	case err == nil:
		if err = proto.Unmarshal(b, state); err == nil {
			err = decodeState(state, h)
		}
	}
	if err != nil {
		return lost(errors.New(damageCause(err)))
	}
	if state.Network != r.node.Network || state.Name != r.name {
		return fmt.Errorf("%w: %s holds log %q of network %q, and this node is on %q: move it away or use another directory",
			ErrConfig, r.dir, state.Name, state.Network, r.node.Network)
	}
	if _, _, _, err := scanSnapshots(r); err != nil {
		return err
	}
	want := store.Expected{WAL: state.Running}
	if state.Applied > lastOf(h.base) {
		want.Synced = state.Applied
	}
	// Records that are set aside wait for a resync, whatever they lack.
	if r.saved = state; state.Divergence.GetDamaged() {
		return nil
	}
	if err := store.Check(disk, r.path(recordsDir), want); err != nil {
		return lost(err)
	}
	return nil
}

// open opens the records and the slots that go with the state file.
func (r *replica) open() error {
	h, state := &r.history, r.saved
	if err := r.openStore(state); err != nil {
		return err
	}
	if peer.ID(state.Node) != h.self {
		// A copy of another node's log is a quick start, but its role and slots are that node's.
		h.writeTerm, h.feeders, state.Slots = 0, nil, nil
	}
	// No record may reach the disk before the state file says that one can, and in which version.
	h.running, r.unsaved = true, true
	wait.Signal(r.saveDue)
	r.checkTail(state.Applied)
	for _, slot := range state.Slots {
		f := downstream{applied: min(slot.Applied, h.applied()), absentSince: time.Now(), preferred: slot.Preferred}
		if f.confirmed = min(slot.Confirmed, f.applied); slot.AbsentSince != 0 {
			f.absentSince = time.Unix(slot.AbsentSince, 0)
		}
		r.slots.put(peer.ID(slot.Id), f)
	}
	return nil
}

// checkTail reports records that were synced and are gone. The store takes some
// damage near its end for a torn tail, and trims it without a word.
func (r *replica) checkTail(synced uint64) {
	h := r.history
	if h.applied() >= synced || h.fork != nil {
		return
	}
	reason := fmt.Sprintf("this node had synced LSN %d, but its disk ends at %d", synced, h.applied())
	logger.Errorw("records lost", "log", r.name, "reason", reason)
	if h.role() == RoleWriter { // it must not seal those LSNs again
		r.history.fork, r.unsaved = &divergence{reason: reason, valid: h.applied()}, true
	} else {
		r.fault = fmt.Sprintf("log %q: the stored log is %s: %s: it fetches the rest again", r.name, ErrDamaged, reason)
	}
}

// setAside keeps a log that cannot be read from being used, without stopping
// the node. It then waits for a resync, as a diverged one does.
func (r *replica) setAside(damage error) {
	_ = r.storeError(damage) // the status shows it
	r.history.fork = &divergence{reason: damageCause(damage), damaged: true}
}

// dropUnapplied removes what was written but never applied, and must not be
// now. synced is the tip that the state file has.
func (r *replica) dropUnapplied(synced uint64) error {
	last, err := r.store.SealUpTo(math.MaxUint64)
	var keep uint64
	switch h := r.history; {
	case err != nil || last == nil:
		return err
	case last.Verify(r.genesis) != nil:
		// A crash kept a batch that failed its check from being removed. It can only be the last one.
		logger.Warnw("dropped a last batch whose signature is wrong", "log", r.name, "first", last.First)
		keep = last.Last - 1
	case h.fork == nil && last.Last > synced && last.Term <= h.starts.Term() && (!h.starts.Admits(last) || h.permits(last) != nil):
		// A write that failed reached the disk. Any later one would have removed
		// it, so the tip has not moved since the term or the writers were saved.
		logger.Warnw("dropped a failed write that the log no longer admits", "log", r.name, "after", synced)
		keep = synced
	default:
		return nil
	}
	_ = r.storeError(r.store.Truncate(keep)) // they are hidden, and the status shows it
	return nil
}

func (r *replica) openStore(state *pb.State) (err error) {
	if state.Divergence.GetDamaged() { // opening them could only delete more
		r.store = store.Aside(r.node.fs, r.path(recordsDir), r.stores)
		r.setTipLocked(nil)
		return nil
	}
	var tip *chain.Seal
	if r.store, err = store.Open(r.node.fs, r.path(recordsDir), r.stores); err == nil {
		err = r.dropUnapplied(state.Applied)
	}
	if err == nil {
		tip, err = r.store.SealUpTo(math.MaxUint64)
	}
	switch {
	case errors.Is(err, store.ErrDamaged):
		r.setAside(err)
		r.setTipLocked(nil)
		return nil
	case err != nil && r.store != nil:
		return errors.Join(r.storeError(err), r.store.Close())
	case err != nil:
		return r.storeError(err)
	}
	r.setTipLocked(tip)
	// A crash may have come between storing the base and removing what is below it.
	_, err = r.store.Prune(lastOf(r.history.base))
	_ = r.storeError(err) // the status shows it
	return nil
}
