package soak

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

// stateAt stands for an application's state, which differs between histories.
func stateAt(digest cascade.Digest) []byte { return bytes.Repeat(digest[:], 600) }

// startSnapshots makes the failover log's writers publish snapshots, and every node fetch them.
func startSnapshots(s *soak) {
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		log, err := n.Logs().Log(failoverLog)
		for rng := s.rand("snapshots " + self.Name()); s.check(err, "open") && wait.Sleep(ctx, between(rng, 0, 12*time.Second)) && s.busy.Err() == nil; {
			// Either may fail while there are faults.
			if log.Status().Role == cascade.RoleWriter {
				_, _ = putSnapshot(ctx, log)
			} else {
				_, _ = s.readSnapshot(ctx, self.Name(), log, peeringLimit)
			}
		}
	})
}

func putSnapshot(ctx context.Context, log *cascade.Log) (cascade.Snapshot, error) {
	status := log.Status()
	return log.PutSnapshot(ctx, status.Applied, bytes.NewReader(stateAt(status.Digest)))
}

func (s *soak) readSnapshot(ctx context.Context, name string, log *cascade.Log, limit time.Duration) (_ cascade.Bookmark, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer func() {
		if errors.Is(err, cascade.ErrDamaged) {
			s.violate("%s has stored a bad snapshot: %v", name, err)
		}
	}()
	term := log.Status().Term
	snapshot, err := log.OpenSnapshot(ctx)
	if err != nil {
		return cascade.Bookmark{}, err
	}
	defer snapshot.Close()
	now, stop := context.WithCancel(ctx)
	stop()
	if errors.Is(log.Wait(now, snapshot.Bookmark), cascade.ErrReplaced) && log.Status().Term == term {
		s.violate("%s is given the snapshot at %s, though it knew that term %d replaced it", name, snapshot.Bookmark, term)
	}
	state, err := io.ReadAll(snapshot)
	if err == nil && !bytes.Equal(state, stateAt(snapshot.Digest)) {
		s.violate("%s reads a snapshot at %s that was never published", name, snapshot.Bookmark)
	}
	return snapshot.Bookmark, err
}

// finishSnapshots publishes one on the agreed history, and requires every honest node to get one that is on it.
func (s *soak) finishSnapshots(liars *liars) {
	for _, name := range sharedWriters[:2] {
		_, _ = s.readSnapshot(s.t.Context(), name, logOf(s, name, failoverLog), time.Second) // there may be none, but no replaced one
	}
	for _, name := range sharedWriters[:2] {
		log := logOf(s, name, failoverLog)
		if status := log.Status(); status.Role != cascade.RoleWriter || status.Applied == 0 {
			continue
		}
		_, err := putSnapshot(s.t.Context(), log)
		s.check(err, name+" publishes a snapshot")
		if s.has(withCorruption) && len(s.liars) > 0 && !s.isSentry(s.liars[0]) {
			s.fetchFromLiar(liars, s.liars[0], name)
		}
		time.Sleep(peeringLimit)
		for _, m := range s.honest() {
			log := logOf(s, m.Name(), failoverLog)
			at, err := s.readSnapshot(s.t.Context(), m.Name(), log, settleLimit)
			if record, _ := log.Get(s.t.Context(), at.LSN); s.check(err, m.Name()+" fetches a snapshot") && record.Term > at.Term {
				s.violate("%s is served the snapshot at %s, which term %d replaced", m.Name(), at, record.Term)
			}
		}
		s.did(withSnapshots)
	}
}

// fetchFromLiar has the honest nodes ask for the newest snapshot while only a liar that corrupts it is in reach.
func (s *soak) fetchFromLiar(liars *liars, liar, publisher string) {
	liars.fix(liar, lie{withCorruption, tamper.Fault{Corrupt: true}})
	_, _ = s.readSnapshot(s.t.Context(), liar, logOf(s, liar, failoverLog), peeringLimit)
	s.note("partition %s from the rest", publisher)
	s.check(s.net.Partition([]string{publisher}), "partition")
	defer s.net.Heal()
	var wg sync.WaitGroup
	for _, m := range s.honest() {
		log := logOf(s, m.Name(), failoverLog)
		wg.Go(func() {
			before := log.Status().Snapshots.DroppedPeers
			if _, _ = s.readSnapshot(s.t.Context(), m.Name(), log, 5*time.Second); log.Status().Snapshots.DroppedPeers > before {
				s.did("snapshot-source-dropped")
			}
		})
	}
	wg.Wait()
}
