package soak

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

// stateAt stands for an application's state, which differs between histories.
func stateAt(digest cascade.Digest) []byte { return bytes.Repeat(digest[:], 600) }

// startSnapshots makes the failover log's writers publish snapshots, and every node fetch them.
func startSnapshots(busy context.Context, s *soak) {
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		log, err := n.Logs().Log(failoverLog)
		for rng := s.rand("snapshots " + self.Name()); s.check(err, "open") && wait.Sleep(ctx, between(rng, 0, 30*time.Second)) && busy.Err() == nil; {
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

func (s *soak) readSnapshot(ctx context.Context, name string, log *cascade.Log, limit time.Duration) (cascade.Bookmark, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	snapshot, err := log.OpenSnapshot(ctx)
	if err != nil {
		return cascade.Bookmark{}, err
	}
	defer snapshot.Close()
	state, err := io.ReadAll(snapshot)
	if err == nil && !bytes.Equal(state, stateAt(snapshot.Digest)) {
		s.violate("%s reads a snapshot at %s that was never published", name, snapshot.Bookmark)
	}
	return snapshot.Bookmark, err
}

// finishSnapshots publishes one on the agreed history, and requires every honest node to get one that is on it.
func (s *soak) finishSnapshots() {
	for _, name := range sharedWriters[:2] {
		log := logOf(s, name, failoverLog)
		if status := log.Status(); status.Role != cascade.RoleWriter || status.Applied == 0 {
			continue
		}
		_, err := putSnapshot(s.t.Context(), log)
		s.check(err, name+" publishes a snapshot")
		time.Sleep(peeringLimit)
		for _, m := range s.honest() {
			log := logOf(s, m.Name(), failoverLog)
			at, err := s.readSnapshot(s.t.Context(), m.Name(), log, settleLimit)
			if record, _ := log.Get(s.t.Context(), at.LSN); s.check(err, m.Name()+" fetches a snapshot") && record.Term > at.Term {
				s.violate("%s is served the snapshot at %s, which term %d replaced", m.Name(), at, record.Term)
			}
		}
	}
}
