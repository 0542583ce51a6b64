package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/heads"
)

// Log is one log on one node. It is safe for concurrent use, and lives until
// its Service closes or removes it.
type Log struct {
	*replica
	svc      *Service
	topic    *heads.Topic // nil without gossip
	place    *place
	appender *appender
	auditor  *auditor
	feeder   *feeder
	follower *follower
	pruner   *pruner

	replication *replication
	snapshots   *snapshotStore
	fetcher     *fetcher
}

// startLog puts the parts of a log around its open replica, and starts them.
func (s *Service) startLog(r *replica, topic *heads.Topic) *Log {
	l := &Log{replica: r, svc: s, topic: topic, place: &place{interrupt: func() {}}}
	client := &client{log: r, host: s.host, dialer: s.dialer, bundler: s.bundler, topic: l.topic}
	l.appender = &appender{log: r, key: s.key, due: make(chan struct{}, 1)}
	l.auditor = &auditor{evidence: newEvidence(), log: r, client: client, due: make(chan struct{}, 1)}
	l.replication = &replication{log: r, client: client, due: make(chan struct{}, 1), synced: map[peer.ID]syncedAt{}}
	l.fetcher = &fetcher{log: r, client: client, lock: newLock(r.tasks), shunned: map[peer.ID]time.Time{}}
	l.snapshots, l.fetcher.part = newSnapshotStore(r)
	l.fetcher.snapshots = l.snapshots
	l.feeder = &feeder{log: r, place: l.place, snapshots: l.snapshots, replication: l.replication, host: s.host, fetches: s.fetches}
	l.follower = &follower{
		log: r, place: l.place, client: client, auditor: l.auditor, snapshots: l.snapshots, ranking: ranking{demoted: map[peer.ID]time.Time{}},
	}
	l.pruner = &pruner{log: r, snapshots: l.snapshots, lock: newLock(r.tasks)}
	r.onChange = l.place.historyChanged
	client.hear = func(ctx context.Context, r *reply) {
		l.auditor.hear(ctx, r.from, append(r.starts, r.tip)...)
		l.snapshots.hear(append(r.snapshots, r.snapshot)...)
	}
	for _, task := range []func(context.Context){
		l.appender.run, l.auditor.run, l.follower.run, l.follower.releaseSlots, l.replication.run, l.fetcher.run, l.maintain,
	} {
		r.tasks.Go(task)
	}
	if l.topic != nil {
		r.tasks.Go(l.announce)
		r.tasks.Go(l.listen)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logs[r.genesis] = l
	return l
}

func (l *Log) close() error {
	l.tasks.Stop()
	if l.topic != nil {
		l.topic.Leave()
	}
	if l.store.Flush() {
		l.change(func(h *history) { h.running = false })
	}
	if err := l.save(); err != nil {
		logger.Warnw("slots not saved; they hold more than they need to", "log", l.name, "err", err)
	}
	return l.store.Close()
}

// maintain does a log's chores. Its failures show in the status, and the next
// round tries again.
func (l *Log) maintain(ctx context.Context) {
	for ticks, saved := time.Tick(tick), time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-l.saveDue:
		case <-ticks:
			l.auditor.compareHeard(ctx)
			_ = l.pruner.lock.do(ctx, l.pruner.retain)
			if time.Since(saved) < saveInterval {
				continue
			}
		}
		_ = l.save()
		saved = time.Now()
	}
}

// Name returns the log's name.
func (l *Log) Name() string { return l.name }

// Config returns the log's configuration.
func (l *Log) Config() LogConfig { return l.view().cfg.clone() }

// Configure replaces the log's configuration, and stores it. Unlike
// [Service.Open] it can remove a pin, a size limit or a Verify function.
//
// Once the log has a record or a promotion, Shared cannot change and Writers
// can only grow at its end; anything else is [ErrConfig].
func (l *Log) Configure(cfg LogConfig) error {
	if err := cfg.Check(); err != nil {
		return err
	}
	if cfg.Name != l.name {
		return fmt.Errorf("%w: log %q cannot be renamed to %q", ErrConfig, l.name, cfg.Name)
	}
	return l.configure(cfg.clone(), false)
}

// CheckConfig returns the error with which [Service.Open] would refuse cfg for
// this log, and changes nothing.
func (l *Log) CheckConfig(cfg LogConfig) error {
	if err := cfg.Check(); err != nil {
		return err
	}
	return l.write(context.Background(), func(was history) error {
		next := was
		if err := next.configure(cfg.clone(), true, l.dir); err != nil {
			return err
		}
		return l.checkRetirements(was, next.cfg)
	})
}

func (l *Log) configure(cfg LogConfig, merge bool) error {
	err := l.write(context.Background(), func(was history) error {
		next := was
		if err := next.configure(cfg, merge, l.dir); err != nil {
			return err
		}
		if err := l.checkRetirements(was, next.cfg); err != nil {
			return err
		}
		change := func(h *history) { h.cfg, h.writeTerm, h.verified = next.cfg, next.writeTerm, next.verified }
		old, cfg := was.cfg, next.cfg
		sameWriters := cfg.Shared == old.Shared && slices.Equal(cfg.Writers, old.Writers) && slices.Equal(cfg.Retired, old.Retired)
		// A node opens its logs at each start, and must be able to on a full disk.
		if sameWriters && next.verified == was.verified && cfg.RetainBytes == old.RetainBytes && cfg.From.Equal(old.From) {
			l.change(change)
			return nil
		}
		err := l.stores.Reserve.Spare(func() error { return l.update(change) }) // it may set a size limit
		if err == nil && !sameWriters {
			l.auditor.forget(false)
			l.place.leave(next.follows())
		}
		return err
	})
	if err == nil && l.topic != nil {
		// A new writer may have announced its term while it was not yet listed.
		for _, a := range l.topic.Latest() {
			l.hearHeads(l.tasks.Context(), a)
		}
	}
	return err
}

// checkRetirements refuses a new retirement that contradicts the records held,
// which is most likely a mistyped one.
func (l *Log) checkRetirements(h history, cfg LogConfig) error {
	for _, r := range cfg.Retired {
		if slices.Contains(h.cfg.Retired, r) || r.LSN == 0 || r.LSN > h.applied() || h.fork != nil {
			continue
		}
		switch own, err := l.digestAt(h, r.LSN); {
		case errors.Is(err, ErrPruned):
		case err != nil:
			return err
		case own != r.Digest:
			return fmt.Errorf("log %q: %w: writer %s retires at LSN %d with digest %s, but the digest there is %s: correct it, or move %s away",
				l.name, ErrConfig, r.Writer, r.LSN, r.Digest, Digest(own), l.dir)
		}
	}
	return nil
}

// Status returns a snapshot. It does no I/O.
func (l *Log) Status() Status {
	up, _ := l.place.watch()
	st := Status{Name: l.name, State: StateOK, Bytes: l.store.Bytes(), SentBytes: l.feeder.sent.Load(), Feeder: up.feeder, Path: slices.Clone(up.path)}
	var h history
	l.withSlots(func(s *slots, now history) { h, st.Confirmed, st.Slots = now, s.holds.UpstreamConfirmed(), s.status() })
	st.Shared, st.Role, st.Term, st.Writer = h.cfg.Shared, h.role(), h.starts.Term(), h.cfg.owner(h.starts.Term())
	st.First, st.Applied, st.Head, st.Digest = lastOf(h.base)+1, h.applied(), l.auditor.head(h), h.prefix(h.tip).Digest
	if st.Fault, _ = l.lastFault(); st.Fault == "" && l.topic == nil && l.svc.gossip != nil {
		st.Fault = fmt.Sprintf("log %q has no topic, so withheld records go unnoticed: raise the limit on topics or remove a log, and restart", l.name)
	}
	st.Missed, st.ReplicaTimeouts, st.Snapshots = h.missed, l.replication.timeouts.Load(), l.snapshotStatus()
	for _, c := range l.auditor.disputes() {
		st.Conflicts = append(st.Conflicts, c.Conflict)
	}
	switch {
	case h.fork != nil && h.fork.damaged:
		st.Fault = h.errDiverged().Error()
		st.State, st.Reason = StateDiverged, st.Fault
	case h.fork != nil:
		st.State, st.Reason = StateDiverged, h.fork.reason+": "+resyncRemedy
	case h.role() == RoleWriter:
	case h.awaitsVerify():
		st.State, st.Reason = StateNoFeeder, "the log had a Verify function: open it with one again"
	case up.pruned:
		st.State, st.Reason = StatePruned, fmt.Sprintf("no reachable feeder has record %d: %s", h.applied()+1, resyncRemedy)
		if known := l.snapshots.usable(); len(known) > 0 && known[0].LSN > h.applied() {
			st.Reason += fmt.Sprintf(", to go on from the snapshot at LSN %d", known[0].LSN)
		}
	case up.feeder == "":
		st.State, st.Reason = StateNoFeeder, cmp.Or(up.reason, "looking for a feeder")
		st.Current = up.current && st.Applied == st.Head
	case h.applied() < up.goal:
		st.State, st.Reason = StateCatchingUp, fmt.Sprintf("at record %d of %d", h.applied(), max(st.Head, up.goal))
	}
	return st
}

// Holders returns the connected followers of this node that have synced the
// bookmark's record and so can serve it, sorted.
func (l *Log) Holders(b Bookmark) (holders []peer.ID) {
	l.withSlots(func(s *slots, h history) {
		if reached, _ := h.reached(b); reached {
			holders = append(holders, s.holders(b)...)
		}
	})
	return holders
}

// DropSlot forgets a follower's slot, so that it holds no records. A follower
// that is still running makes a new one.
func (l *Log) DropSlot(id peer.ID) error {
	return l.pruner.lock.do(context.Background(), func() error {
		var ok bool
		if l.withSlots(func(s *slots, _ history) { ok = s.remove(id) }); !ok {
			return fmt.Errorf("log %q: a slot for %s was %w: the log's status lists its slots", l.name, id, ErrNotFound)
		}
		return l.stores.Reserve.Spare(l.save)
	})
}
