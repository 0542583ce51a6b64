package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
	"github.com/foggara/foggara/protocols/cascade/internal/store"
)

const (
	// maxSources bounds the strangers that one fetch draws on, and again the others.
	maxSources = 8
	// maxFetchPause is the longest pause between a node's own tries to fetch a snapshot.
	maxFetchPause = time.Minute
)

var (
	errNoHolder = errors.New("no node in reach holds it")
	errRefused  = errors.New("it was refused")
)

// fetcher gets a log's snapshots from other nodes, one at a time.
type fetcher struct {
	log       *replica
	client    *client
	snapshots *snapshotStore

	current           atomic.Pointer[transfer]
	received, dropped atomic.Uint64

	// lock is held for a fetch, and guards the rest.
	lock    lock
	part    *snapshot.Manifest    // has a file from an unfinished fetch
	shunned map[peer.ID]time.Time // until when
}

// run fetches a snapshot whenever the node needs one, and finishes one that was begun.
func (f *fetcher) run(ctx context.Context) {
	wanted := func() (all []entry) {
		overSize := false
		if limit := f.log.view().cfg.RetainBytes; limit > 0 {
			overSize = f.log.store.Bytes() > limit
		}
		f.snapshots.with(func(c *catalog, h history) {
			all = c.wanted(h, overSize)
			// A writer may publish faster than this node can fetch, so what is begun comes first.
			for _, e := range c.usable(h) {
				if f.part != nil && c.keep > 0 && !e.held && e.Same(f.part) && e.LSN >= lastOf(h.base) {
					all = append([]entry{e}, all...)
				}
			}
		})
		return all
	}
	for backoff := (wait.Backoff{}); ctx.Err() == nil; {
		file, err := f.first(ctx, wanted)
		switch {
		case err == nil:
			_ = file.Close() // it was only read
			backoff.Reset()
		case errors.Is(err, ErrNotFound), errors.Is(err, ErrDiverged):
		case ctx.Err() == nil:
			logger.Warnw("a snapshot was not fetched", "err", oneLine(err.Error()))
			wait.Sleep(ctx, backoff.Next(tick, maxFetchPause))
		}
		select {
		case <-f.snapshots.due:
		case <-time.After(tick):
		case <-ctx.Done():
		}
	}
}

// first opens the first of some snapshots that it can get, and that the application accepts.
func (f *fetcher) first(ctx context.Context, candidates func() []entry) (file *snapshot.File, err error) {
	err = f.lock.do(ctx, func() error {
		f.dropStalePart()
		var missing, refusal error
		for _, e := range candidates() {
			// A promotion or a resync may have come during the fetch of the one before.
			usable := f.snapshots.usable()
			at := slices.IndexFunc(usable, func(now entry) bool { return now.Manifest == e.Manifest })
			if at < 0 {
				continue
			}
			var err error
			if e = usable[at]; e.held {
				file, err = f.openHeld(e)
			} else {
				file, err = f.fetch(ctx, e.Manifest)
			}
			switch {
			case errors.Is(err, errNoHolder):
				missing = cmp.Or(missing, err)
			case errors.Is(err, errRefused):
				refusal = cmp.Or(refusal, fmt.Errorf("a good snapshot was %w: %w", ErrNotFound, err))
			default:
				return err
			}
		}
		if h := f.log.view(); h.fork != nil {
			return h.errDiverged()
		}
		return cmp.Or(missing, refusal, fmt.Errorf("log %q: a snapshot was %w, here or on a node in reach: a writer must put one", f.log.name, ErrNotFound))
	})
	return file, err
}

// dropStalePart deletes an unfinished snapshot that is of another history, or older than one held.
func (f *fetcher) dropStalePart() {
	if f.part == nil {
		return
	}
	if held := f.snapshots.held(); !f.log.view().admitsSnapshot(f.part) || len(held) > 0 && held[0].LSN > f.part.LSN {
		_, f.part = f.log.node.fs.Remove(f.snapshots.path(f.part, partSuffix)), nil
	}
}

func (f *fetcher) openHeld(e entry) (*snapshot.File, error) {
	file, err := f.snapshots.open(e.Manifest)
	if err != nil || e.approved {
		return file, err
	}
	if err := f.approve(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// approve puts a whole snapshot to the application.
func (f *fetcher) approve(file *snapshot.File) error {
	verify := f.log.view().cfg.VerifySnapshot
	if verify == nil {
		return nil
	}
	err := verify(describe(file.Manifest, true), file.State())
	if errors.Is(err, snapshot.ErrBadBlock) {
		return f.snapshots.damaged(file.Manifest, err)
	}
	f.snapshots.mark(file.Manifest, func(e *entry) { e.approved, e.refused = err == nil, err != nil })
	if err != nil {
		logger.Warnw("snapshot refused", "log", f.log.name, "lsn", file.LSN, "writer", file.Writer, "err", oneLine(err.Error()))
		return fmt.Errorf("log %q: the snapshot of %s at LSN %d: %w: %s", f.log.name, file.Writer, file.LSN, errRefused, oneLine(err.Error()))
	}
	return nil
}

// fetch copies a snapshot to this node, from where an earlier fetch stopped.
func (f *fetcher) fetch(ctx context.Context, m *snapshot.Manifest) (*snapshot.File, error) {
	s, disk, path := f.snapshots, f.log.node.fs, f.snapshots.path(m, partSuffix)
	defer s.pin(m.LSN)()
	// Another part goes only once this one has a source, or a writer could undo a
	// long fetch with a manifest alone.
	var file *snapshot.File
	open := func() (_ *snapshot.File, err error) {
		if f.part != nil && s.path(f.part, partSuffix) != path {
			_ = disk.Remove(s.path(f.part, partSuffix)) // the next start tries again
		}
		if f.part, err = m, store.MakeDir(disk, s.dir); err == nil {
			err = f.checkRoom(path, m)
		}
		if err == nil {
			file, err = snapshot.Resume(disk, path, m)
		}
		return file, err
	}
	err := f.gather(ctx, m, open)
	if err == nil {
		if err = file.Sync(); err != nil {
			err = s.errStorage(err)
		}
	}
	if err == nil {
		err = f.approve(file)
	}
	if file != nil {
		_ = file.Close() // it is synced, or will be checked again
	}
	if h := f.log.view(); err == nil && (h.fork != nil || !h.admitsSnapshot(m)) {
		err = fmt.Errorf("log %q: the snapshot at LSN %d: %w, as its history was replaced", f.log.name, m.LSN, errRefused)
	}
	if errors.Is(err, errRefused) || errors.Is(err, ErrStorage) { // a full disk would stop the log too
		_, f.part = disk.Remove(path), nil
	}
	if err != nil {
		return nil, err
	}
	logger.Infow("snapshot fetched", "log", f.log.name, "lsn", m.LSN, "bytes", m.Size)
	f.part = nil
	return s.hold(path, m)
}

func (f *fetcher) checkRoom(path string, m *snapshot.Manifest) error {
	need := m.FileSize()
	if info, err := f.log.node.fs.Stat(path); err == nil {
		need -= min(need, uint64(info.Size()))
	}
	if usage, err := f.log.node.fs.GetDiskUsage(f.snapshots.dir); err == nil && usage.AvailBytes < need {
		return fmt.Errorf("it needs %d bytes, and %d are free: %w", need, usage.AvailBytes, syscall.ENOSPC)
	}
	return nil
}

// gather draws on the nodes that hold a snapshot until it is whole, or none has
// delivered for a timeout. It calls open once it has found the first.
func (f *fetcher) gather(ctx context.Context, m *snapshot.Manifest, open func() (*snapshot.File, error)) error {
	run, stop := context.WithCancelCause(ctx)
	t := &transfer{fetcher: f, manifest: m, plan: snapshot.NewPlan(m), stop: stop}
	f.current.Store(t)
	defer f.current.Store(nil)
	defer stop(nil)
	type exit struct {
		from peer.ID
		err  error
	}
	pulls, exits, sources := tasks.New(run), make(chan exit, 2*maxSources), map[peer.ID]bool{}
	defer pulls.Stop()
	add := func(r *reply) bool {
		if sources[r.from] || time.Now().Before(f.shunned[r.from]) || !slices.ContainsFunc(r.snapshots, m.Same) ||
			len(sources) >= 2*maxSources || len(sources) >= maxSources && !f.log.prefers(r.from) {
			return true
		}
		if t.file == nil {
			var err error
			if t.file, err = open(); err != nil {
				stop(f.snapshots.errStorage(err))
				return false
			}
		}
		sources[r.from] = pulls.Go(func(ctx context.Context) { exits <- exit{r.from, t.pull(ctx, r.from)} })
		return true
	}
	timeout := f.log.node.Timeout
	for fetched, since := uint64(0), time.Now(); run.Err() == nil; {
		maps.DeleteFunc(f.shunned, func(_ peer.ID, until time.Time) bool { return time.Now().After(until) })
		f.client.askAll(run, timeout/2, add)
		if now := t.fetched.Load(); now > fetched {
			fetched, since = now, time.Now()
		}
		pause := 2 * timeout
		if len(sources) == 0 {
			if pause = tick; time.Since(since) >= timeout {
				break
			}
		}
		select {
		case e := <-exits:
			delete(sources, e.from)
			if run.Err() == nil {
				f.shun(e.from, e.err)
			}
		case <-time.After(pause):
		case <-run.Done():
		}
	}
	if cause := context.Cause(run); errors.Is(cause, errWhole) {
		return nil
	} else if cause != nil && ctx.Err() == nil || len(sources) > 0 {
		return cause
	}
	return fmt.Errorf("log %q: the snapshot at LSN %d: %w", f.log.name, m.LSN, errNoHolder)
}

// shun keeps a source that has failed out of the fetch, the longer the more it is to blame.
func (f *fetcher) shun(id peer.ID, err error) {
	pause := tick
	switch {
	case errors.Is(err, errBadData):
		pause = demotion
	case errors.Is(err, errStalled):
		pause = 2 * f.log.node.Timeout
	}
	if f.shunned[id] = time.Now().Add(pause); pause > tick {
		f.dropped.Add(1)
		logger.Warnw("dropped a source of a snapshot", "log", f.log.name, "peer", id, "err", oneLine(err.Error()))
	}
}
