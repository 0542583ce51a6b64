package soak

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

const writer = "v0"

// history makes the writer append and every node read, and checks that all of
// them only ever see one history. Unless acks are false no node is resynced: slots
// must keep every record that a follower still needs.
type history struct {
	*soak
	falseAcks bool        // can release records that the nodes below a liar lack
	retains   bool        // records may be gone before the node's own reader gets them
	reformed  atomic.Bool // the liars have stopped

	mu       sync.Mutex
	offered  uint64
	acked    uint64
	records  map[uint64][]byte // by LSN, as first acknowledged or read
	readUpTo map[string]uint64
	resynced map[string]bool
}

func startLog(s *soak) *history {
	falseAcks := slices.ContainsFunc(s.liars, s.misstates)
	h := &history{soak: s, falseAcks: falseAcks, retains: falseAcks || s.has(withSizeLimit), records: map[uint64][]byte{}, readUpTo: map[string]uint64{}, resynced: map[string]bool{}}
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		log, err := n.Logs().Log(testnet.LogName)
		if !s.check(err, self.Name()+" opens the log") {
			return
		}
		h.checkKept(self.Name(), log.Status().Applied)
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { h.read(ctx, self.Name(), log) })
		wg.Go(func() {
			for falseAcks && wait.Sleep(ctx, 3*time.Second) {
				h.resyncIfPruned(ctx, self.Name(), log)
				h.dropFalseSlots(self.Name(), log)
			}
		})
		for rng := s.rand("log"); self.Name() == writer && wait.Sleep(ctx, between(rng, 0, 3*time.Second)) && s.busy.Err() == nil; {
			h.append(ctx, log, 1+rng.IntN(4))
		}
	})
	// An empty follower may start at any record. One that has the first must get them all.
	h.append(s.busy, logOf(s, writer, testnet.LogName), 1)
	s.await(settleLimit, "the first record", h.disagreement)
	return h
}

func (h *history) resyncIfPruned(ctx context.Context, name string, log *cascade.Log) {
	if log.Status().State != cascade.StatePruned {
		return
	}
	h.note("    %s is pruned, and resyncs", name)
	h.mu.Lock()
	h.resynced[name] = true
	h.mu.Unlock()
	if _, err := log.Resync(ctx); ctx.Err() == nil {
		h.check(err, name+" resyncs")
	}
}

// dropFalseSlots is for the end, since a false hello or reply can leave a slot that nobody releases.
func (h *history) dropFalseSlots(name string, log *cascade.Log) {
	for _, slot := range log.Status().Slots {
		if h.reformed.Load() && !slot.Connected && (h.misstates(name) || h.misstates(h.nameOfPeer(slot.ID))) {
			_ = log.DropSlot(slot.ID) // it may have gone by itself
		}
	}
}

func (h *history) checkKept(name string, applied uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	had := h.readUpTo[name]
	if name == writer {
		had = max(had, h.acked)
	}
	if applied < had && !h.resynced[name] {
		h.violate("%s had record %d, and restarts with %d", name, had, applied)
	}
}

func (h *history) append(ctx context.Context, log *cascade.Log, count int) {
	payloads := make([][]byte, count)
	h.mu.Lock()
	for i := range payloads {
		h.offered++
		payloads[i] = payload(h.offered)
	}
	h.mu.Unlock()

	bookmark, err := log.Append(ctx, payloads...)
	if err != nil && ctx.Err() != nil || !h.check(err, "append") {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.acked = max(h.acked, bookmark.LSN)
	for i, p := range payloads {
		h.see("the writer's ack", bookmark.LSN-uint64(count-1-i), p)
	}
}

// see needs h.mu.
func (h *history) see(who string, lsn uint64, payload []byte) {
	if known, ok := h.records[lsn]; !ok {
		h.records[lsn] = payload
	} else if !bytes.Equal(known, payload) {
		h.violate("%s has %.12q as record %d, which was %.12q", who, payload, lsn, known)
	}
}

// read starts at the oldest record held, so each restart checks the disk again.
func (h *history) read(ctx context.Context, name string, log *cascade.Log) {
	for again := true; again; {
		again = false
		var previous uint64
		for record, err := range log.Tail(ctx, 0) {
			if err != nil {
				h.mu.Lock()
				again = h.retains && errors.Is(err, cascade.ErrPruned) || h.resynced[name] && errors.Is(err, cascade.ErrDiverged) && log.Status().State != cascade.StateDiverged
				h.mu.Unlock()
				if !again && ctx.Err() == nil {
					h.violate("%s reads: %v", name, err)
				}
				break
			}
			h.mu.Lock()
			if previous != 0 && record.LSN != previous+1 || !h.retains && record.LSN > h.readUpTo[name]+1 {
				h.violate("%s reads record %d after %d, having had %d", name, record.LSN, previous, h.readUpTo[name])
			}
			h.see(name, record.LSN, record.Payload)
			previous, h.readUpTo[name] = record.LSN, max(h.readUpTo[name], record.LSN)
			h.mu.Unlock()
		}
	}
}

func logOf(s *soak, node, name string) *cascade.Log {
	log, err := s.net.Node(node).Logs().Log(name)
	require.NoError(s.t, err)
	return log
}

// prune asks those of the nodes that run to drop all that they have, so that only slots stop them.
func prune(s *soak, names []string) {
	for _, name := range names {
		if s.net.Node(name) == nil {
			continue
		}
		log := logOf(s, name, testnet.LogName)
		applied := log.Status().Applied
		result, err := log.Prune(s.t.Context(), applied)
		s.check(err, name+" prunes")
		s.note("prune %s to %d: it starts at %d", name, applied, result.First)
	}
}

// disagreement is "" once every node has the writer's records, and no slot holds any.
func (h *history) disagreement() string {
	return h.logDisagreement(testnet.LogName, h.net.Members(), true)
}

// logDisagreement is "" once the members have the same records and term, and have confirmed them if asked.
func (s *soak) logDisagreement(log string, members []*testnet.Member, confirmed bool) string {
	want := logOf(s, writer, log).Status()
	agreed, all := true, ""
	for _, m := range members {
		st := logOf(s, m.Name(), log).Status()
		agreed = agreed && st.State == cascade.StateOK && st.Digest == want.Digest && st.Term == want.Term && (!confirmed || st.Confirmed == want.Applied)
		all += fmt.Sprintf("\n%s: %s %q, records %d to %d, confirmed %d, feeder %s",
			m.Name(), st.State, st.Reason, st.First, st.Applied, st.Confirmed, s.nameOfPeer(st.Feeder))
		for _, slot := range st.Slots {
			all += fmt.Sprintf(", slot %s at %d (connected: %t)", s.nameOfPeer(slot.ID), slot.Confirmed, slot.Connected)
		}
	}
	if agreed {
		return ""
	}
	return all
}

// audit checks every node's digest against one made from the records seen, by the formula of docs/protocol.md.
func (h *history) audit() {
	h.mu.Lock()
	seed := []byte("foggara/log/1")
	for _, name := range []string{h.net.Node(writer).Network().Name, testnet.LogName} {
		seed = append(binary.BigEndian.AppendUint32(seed, uint32(len(name))), name...)
	}
	want := sha256.Sum256(seed)
	for lsn := range uint64(len(h.records)) {
		want = sha256.Sum256(append(binary.BigEndian.AppendUint64(want[:], 1), h.records[lsn+1]...))
	}
	h.mu.Unlock()

	for _, m := range h.net.Members() {
		log := logOf(h.soak, m.Name(), testnet.LogName)
		_, err := log.Verify(h.t.Context())
		h.check(err, m.Name()+" verifies")
		st := log.Status()
		if st.Digest != want || st.Fault != "" {
			h.violate("%s has %d records with digest %s and fault %q, want %d with %x", m.Name(), st.Applied, st.Digest, st.Fault, len(h.records), want)
		}
	}
	h.did(withLog)
}
