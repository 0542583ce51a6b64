package soak

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

const sharedLog = "shared"

var sharedWriters = []string{"v0", "v1", "v2"}

// shared is a log to which three writers append the same agreed records. One that
// is a liar appends others, and the honest nodes carry on.
type shared struct {
	*soak
	agreed atomic.Uint64
}

func verifyAgreed(r cascade.Record) error {
	if !bytes.Equal(r.Payload, payload(r.LSN)) {
		return errors.New("not the agreed record")
	}
	return nil
}

// logs returns those that the seed drew, given the testnet's own.
func (s *soak) logs(node string, own cascade.LogConfig) (logs []cascade.LogConfig) {
	const keepAll = 1 << 30 // in place of the node's own limit
	var writers []peer.ID
	for _, name := range sharedWriters {
		writers = append(writers, s.net.Member(name).ID())
	}
	verify := verifyAgreed
	if s.lies(node) && slices.Contains(sharedWriters, node) {
		// Or it would find its own records false, and stop feeding them to others.
		verify = func(cascade.Record) error { return errors.New("not this writer's record") }
	}
	if s.has(withLog) {
		logs = append(logs, own)
	}
	if s.has(withFailover) {
		logs = append(logs, cascade.LogConfig{Name: failoverLog, Writers: writers[:2], RetainBytes: keepAll})
	}
	if s.has(withShared) {
		logs = append(logs, cascade.LogConfig{Name: sharedLog, Writers: writers, Shared: true, Verify: verify, RetainBytes: keepAll})
	}
	return logs
}

func startShared(s *soak) *shared {
	sh, began := &shared{soak: s}, time.Now()
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		log, err := n.Logs().Log(sharedLog)
		for rng := s.rand("shared " + self.Name()); s.check(err, "open") && wait.Sleep(ctx, between(rng, 0, 4*time.Second)); {
			if s.busy.Err() == nil {
				sh.agreed.Store(1 + uint64(time.Since(began)/(3*time.Second)))
			}
			if slices.Contains(sharedWriters, self.Name()) {
				sh.appendAgreed(ctx, self.Name(), log)
			}
			if !s.lies(self.Name()) {
				sh.checkHonest(ctx, self.Name(), log)
			}
		}
	})
	return sh
}

func (sh *shared) appendAgreed(ctx context.Context, name string, log *cascade.Log) {
	for lsn := log.Status().Applied + 1; lsn <= sh.agreed.Load(); lsn++ {
		data := payload(lsn)
		if sh.lies(name) && lsn > 2 {
			data = []byte("a lie")
		}
		if _, err := log.AppendAt(ctx, lsn, cascade.Record{Payload: data}); err != nil {
			if ctx.Err() == nil && !sh.lies(name) {
				sh.violate("%s appends agreed record %d: %v", name, lsn, err)
			}
			return
		}
	}
}

func (sh *shared) checkHonest(ctx context.Context, name string, log *cascade.Log) {
	if status := log.Status(); status.State == cascade.StateDiverged {
		sh.violate("%s diverged in the shared log: %s", name, status.Reason)
	}
	for record, err := range log.Read(ctx, 1) {
		if ctx.Err() != nil || !sh.check(err, name+" reads the shared log") || !sh.check(verifyAgreed(record), name+" holds a shared record") {
			return
		}
	}
}

// disagreement is "" once the honest nodes hold all that was agreed.
func (sh *shared) disagreement() string {
	if logOf(sh.soak, writer, sharedLog).Status().Applied < sh.agreed.Load() {
		return writer + " has not appended it all"
	}
	return sh.logDisagreement(sharedLog, sh.honest(), false)
}
