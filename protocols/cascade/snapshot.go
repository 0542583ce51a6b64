package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

// MaxSnapshotSize is the largest snapshot: 1 TiB.
const MaxSnapshotSize = snapshot.MaxSize

// noLimit is longer than any fetch.
const noLimit = 10 * 365 * 24 * time.Hour

// Snapshot describes an application's state as of one record.
type Snapshot struct {
	// Bookmark names the last record that the state reflects, and Digest is the log's there.
	Bookmark Bookmark
	Digest   Digest
	// Bytes and SHA256 are the state's size and hash, as Writer signed them.
	Bytes  uint64
	SHA256 Digest
	Writer peer.ID
	// Held is set if this node has it whole. Otherwise it has only heard of it.
	Held bool
}

func describe(m *snapshot.Manifest, held bool) Snapshot {
	return Snapshot{Bookmark: Bookmark{m.Term, m.LSN}, Digest: m.Digest, Bytes: m.Size, SHA256: m.Sum, Writer: m.Writer, Held: held}
}

// SnapshotStatus describes a log's snapshots on one node.
type SnapshotStatus struct {
	// Held is how many the node holds, and Newest the LSN of the newest of those, or 0.
	Held   int
	Newest uint64
	// Fetching is the one that is being fetched, of which Fetched bytes are here.
	// Its LSN is 0 if there is none.
	Fetching Snapshot
	Fetched  uint64
	// SentBytes and ReceivedBytes count since the log was opened, and so does
	// DroppedPeers: those left for sending a bad block, or none.
	SentBytes, ReceivedBytes, DroppedPeers uint64
}

func (l *Log) snapshotStatus() SnapshotStatus {
	st := SnapshotStatus{SentBytes: l.feeder.uploaded.Load(), ReceivedBytes: l.fetcher.received.Load(), DroppedPeers: l.fetcher.dropped.Load()}
	if held := l.snapshots.held(); len(held) > 0 {
		st.Held, st.Newest = len(held), held[0].LSN
	}
	if t := l.fetcher.current.Load(); t != nil {
		st.Fetching, st.Fetched = describe(t.manifest, false), t.fetched.Load()
	}
	return st
}

// PutSnapshot stores the application's state as of the record at lsn, signs it,
// and offers it to other nodes. It reads state to its end. Only a node that may
// append can publish, and it must hold that record or have pruned just up to it.
// Another one at the same LSN replaces it. An error stores nothing.
func (l *Log) PutSnapshot(ctx context.Context, lsn uint64, state io.Reader) (Snapshot, error) {
	s, disk := l.snapshots, l.node.fs
	defer s.pin(lsn)()
	temp := disk.PathJoin(s.dir, fmt.Sprint(s.puts.Add(1), tempSuffix))
	var b *snapshot.Builder
	var h history
	var digest chain.Digest
	err := l.pruner.lock.do(ctx, func() (err error) {
		if h = l.view(); l.mayPut(h, lsn) != nil {
			return l.mayPut(h, lsn)
		}
		if digest, err = l.digestAt(h, lsn); err != nil {
			return err
		}
		if err = store.MakeDir(disk, s.dir); err == nil {
			b, err = snapshot.Create(disk, temp)
		}
		if err != nil {
			return s.errStorage(err)
		}
		return nil
	})
	if err != nil {
		return Snapshot{}, err
	}
	defer func() { _ = disk.Remove(temp) }() // after a success it is gone
	m, err := l.build(ctx, b, state, func(m *snapshot.Manifest) error {
		m.Term, m.LSN, m.Digest, m.Time = h.starts.TermAt(lsn), lsn, digest, uint64(time.Now().UnixNano())
		for _, e := range s.usable() { // the clock may have gone back
			if e.LSN == lsn && e.Writer == h.self {
				m.Time = max(m.Time, e.Time+1)
			}
		}
		return m.Sign(h.genesis, h.self, l.svc.key)
	})
	if err != nil {
		return Snapshot{}, err
	}
	err = l.pruner.lock.do(ctx, func() error {
		now := l.view()
		if now.resyncs != h.resyncs {
			return errResynced(l.name)
		}
		if err := l.mayPut(now, lsn); err != nil {
			return err
		}
		f, err := s.hold(temp, m)
		if err != nil {
			return err
		}
		logger.Infow("snapshot stored", "log", l.name, "lsn", lsn, "bytes", m.Size)
		l.change(func(*history) {}) // it is announced
		l.place.notify()
		return f.Close()
	})
	if err != nil {
		return Snapshot{}, err
	}
	return describe(m, true), nil
}

func (l *Log) mayPut(h history, lsn uint64) error {
	newer := slices.DeleteFunc(l.snapshots.held(), func(e entry) bool { return e.LSN <= lsn })
	switch err := h.mayAppend(true); {
	case err != nil:
		return err
	case lsn == 0:
		return errZeroLSN(l.name)
	case lsn > h.applied():
		return fmt.Errorf("%w: log %q ends at LSN %d, so it has no state as of %d", ErrInvalid, l.name, h.applied(), lsn)
	case lsn < lastOf(h.base):
		return fmt.Errorf("log %q: %w up to %d, so nobody could go on from a snapshot at %d", l.name, ErrPruned, h.base.Last, lsn)
	case l.node.NoSnapshots:
		return fmt.Errorf("%w: log %q: this node is set to hold no snapshots", ErrInvalid, l.name)
	case len(newer) >= l.node.MaxSnapshots:
		return fmt.Errorf("%w: log %q keeps its newest %d snapshots, and those are after LSN %d", ErrInvalid, l.name, len(newer), lsn)
	}
	return nil
}

// build copies a state into b, and closes b. The state's own errors come back as they are.
func (l *Log) build(ctx context.Context, b *snapshot.Builder, state io.Reader, sign func(*snapshot.Manifest) error) (*snapshot.Manifest, error) {
	defer func() { _ = b.Close() }() // it is synced, or given up
	buf := make([]byte, snapshot.ChunkSize)
	for end := false; !end; {
		n, err := state.Read(buf)
		if end = errors.Is(err, io.EOF); err != nil && !end || l.ended(ctx) != nil {
			return nil, cmp.Or(l.ended(ctx), fmt.Errorf("log %q: read the snapshot: %w", l.name, err))
		}
		if _, err := b.Write(buf[:n]); errors.Is(err, snapshot.ErrTooLarge) {
			return nil, fmt.Errorf("log %q: the snapshot is %w: %w", l.name, ErrTooLarge, err)
		} else if err != nil {
			return nil, l.snapshots.errStorage(err)
		}
	}
	m, err := b.Finish(sign)
	if err != nil {
		return nil, l.snapshots.errStorage(err)
	}
	return m, nil
}

// Snapshots returns the snapshots that this node holds or has heard of, the
// newest first. It first asks the nodes in reach, for a second at most.
func (l *Log) Snapshots(ctx context.Context) (all []Snapshot) {
	l.lookForSnapshots(ctx, tick)
	for _, e := range l.snapshots.usable() {
		all = append(all, describe(e.Manifest, e.held))
	}
	return all
}

// lookForSnapshots asks until the node that publishes them has answered.
func (l *Log) lookForSnapshots(ctx context.Context, patience time.Duration) {
	if !l.tasks.Enter() {
		return
	}
	defer l.tasks.Exit()
	h := l.view()
	if writer := h.cfg.owner(h.starts.Term()); writer != h.self || !h.leads() || len(l.snapshots.held()) == 0 {
		ctx, cancel := l.within(ctx, patience)
		defer cancel()
		l.follower.client.askAll(ctx, patience, func(r *reply) bool { return r.from != writer || len(r.snapshots) == 0 })
	}
	l.snapshots.tidy(math.MaxUint64)
}

// SnapshotReader reads a snapshot's state, and checks it as it goes.
type SnapshotReader struct {
	Snapshot
	store *snapshotStore
	file  *snapshot.File
	state io.Reader
}

// Read implements [io.Reader]. Damage on this node's disk is [ErrDamaged], and
// the next [Log.OpenSnapshot] then fetches the bad part again.
func (r *SnapshotReader) Read(p []byte) (int, error) {
	n, err := r.state.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = r.store.damaged(r.file.Manifest, err)
	}
	return n, err
}

// Close frees the file.
func (r *SnapshotReader) Close() error { return r.file.Close() }

// OpenSnapshot returns the newest snapshot, which it first fetches if need be.
// [Status.Snapshots] shows the progress. The caller closes the reader, and goes
// on with the record after the snapshot's.
//
// A follower first takes a slot, so that those records are kept for it. One that
// is [StatePruned] does that by [Log.Resync], if a snapshot makes up for its records.
//
// It is [ErrNotFound] if no node in reach knows of a snapshot that
// [LogConfig.VerifySnapshot] accepts. If no such node holds the newest, it takes
// an older one, or else keeps trying until ctx ends.
func (l *Log) OpenSnapshot(ctx context.Context) (*SnapshotReader, error) {
	if !l.tasks.Enter() {
		return nil, ErrClosed
	}
	defer l.tasks.Exit()
	run, cancel := l.within(ctx, noLimit)
	defer cancel()
	if len(l.snapshots.usable()) > 0 {
		l.lookForSnapshots(run, tick)
	} else {
		l.lookForSnapshots(run, l.node.Timeout/2)
	}
	var missing error
	for err := l.takeSlot(run); ; wait.Sleep(run, tick) {
		var f *snapshot.File
		if err == nil {
			f, err = l.fetcher.first(run, l.snapshots.usable)
		}
		switch ended := l.ended(ctx); {
		case err == nil:
			held := slices.ContainsFunc(l.snapshots.held(), func(e entry) bool { return e.Same(f.Manifest) })
			return &SnapshotReader{Snapshot: describe(f.Manifest, held), store: l.snapshots, file: f, state: f.State()}, nil
		case errors.Is(err, errNoHolder):
			missing, err = err, nil
		case ended != nil && missing != nil:
			return nil, fmt.Errorf("%w: %w", missing, ended)
		default:
			return nil, cmp.Or(ended, err)
		}
	}
}

// takeSlot waits a while for a feeder, if the newest snapshot lies ahead of this node.
func (l *Log) takeSlot(ctx context.Context) error {
	for end := time.Now().Add(2 * l.node.Timeout); time.Now().Before(end) && ctx.Err() == nil; wait.Sleep(ctx, firstRetry) {
		h, known := l.view(), l.snapshots.usable()
		switch up, _ := l.place.watch(); {
		case !h.follows() || up.feeder != "" || up.current || len(known) > 0 && known[0].LSN <= h.applied():
			return nil
		case up.pruned && len(known) == 0:
			return nil
		case up.pruned:
			if _, err := l.Resync(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}
