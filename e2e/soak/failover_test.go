package soak

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

const failoverLog = "failover"

// failover is a log whose two writers are promoted at random, also on both sides
// of a partition. A node that diverges is resynced, as an operator would.
type failover struct {
	*soak

	mu         sync.Mutex
	offered    uint64
	records    map[cascade.Bookmark][]byte // as first acknowledged or read
	promotions int
}

func startFailover(s *soak) *failover {
	f := &failover{soak: s, records: map[cascade.Bookmark][]byte{}}
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		log, err := n.Logs().Log(failoverLog)
		for rng := s.rand("failover " + self.Name()); s.check(err, "open") && wait.Sleep(ctx, between(rng, 0, 4*time.Second)); {
			switch status := log.Status(); {
			case status.State == cascade.StateDiverged:
				f.resync(ctx, self.Name(), log)
			case status.Role == cascade.RoleWriter && s.busy.Err() == nil:
				f.append(ctx, log)
			default:
				if record, err := log.Get(ctx, status.Applied); err == nil {
					f.see(self.Name(), cascade.Bookmark{Term: record.Term, LSN: record.LSN}, record.Payload)
				}
			}
		}
	})
	return f
}

func (f *failover) resync(ctx context.Context, name string, log *cascade.Log) {
	reason := log.Status().Reason
	result, err := log.Resync(ctx)
	if ctx.Err() == nil && f.check(err, name+" resyncs") {
		f.note("    %s drops %d records: %s", name, result.Dropped, reason)
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.did("resync"); f.promotions == 0 {
			f.violate("%s diverged without a promotion: %s", name, reason)
		}
	}
}

func (f *failover) append(ctx context.Context, log *cascade.Log) {
	f.mu.Lock()
	f.offered++
	data := payload(f.offered)
	f.mu.Unlock()
	bookmark, err := log.Append(ctx, data)
	if err == nil {
		f.see("the writer's ack", bookmark, data)
	} else if ctx.Err() == nil && !errors.Is(err, cascade.ErrNotWriter) && !errors.Is(err, cascade.ErrDiverged) {
		f.violate("append: %v", err)
	}
}

func (f *failover) see(who string, at cascade.Bookmark, data []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if known, ok := f.records[at]; !ok {
		f.records[at] = data
	} else if !bytes.Equal(known, data) {
		f.violate("%s has %.12q at %s, which was %.12q", who, data, at, known)
	}
}

func (f *failover) promote(name string) {
	if f.net.Node(name) == nil {
		return
	}
	f.mu.Lock()
	f.promotions++
	f.mu.Unlock()
	start, err := logOf(f.soak, name, failoverLog).Promote(f.t.Context())
	f.note("promote %s: %s, %v", name, start, err)
	if !errors.Is(err, cascade.ErrDiverged) {
		f.check(err, "promote")
	}
}

// audit checks that a bookmark is waited for exactly where its record is, and is known as replaced elsewhere.
func (f *failover) audit() {
	f.did(withFailover)
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
	defer cancel()
	f.mu.Lock()
	records := maps.Clone(f.records) // a wait under the lock would stop virtual time
	f.mu.Unlock()
	for _, m := range f.net.Members() {
		log := logOf(f.soak, m.Name(), failoverLog)
		_, err := log.Verify(f.t.Context())
		f.check(err, m.Name()+" verifies the failover log")
		for at, data := range records {
			record, _ := log.Get(ctx, at.LSN)
			held := record.Term == at.Term && bytes.Equal(record.Payload, data)
			if err := log.Wait(ctx, at); held && err != nil || !held && !errors.Is(err, cascade.ErrReplaced) {
				f.violate("%s holds %s: %t, and Wait says: %v", m.Name(), at, held, err)
			}
		}
	}
}
