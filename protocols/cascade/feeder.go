package cascade

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

// feedQueue bounds the batches that wait for one follower. The log itself is
// the real queue, so a slow follower costs no more than this.
var feedQueue = flow.Limits{Operations: 256, Bytes: 2 << 20}

// feeder answers other nodes' requests for one log, and streams it to those that it seats.
type feeder struct {
	log         *replica
	place       *place
	snapshots   *snapshotStore
	replication *replication
	host        host.Host
	fetches     *semaphore.Weighted // shared by all logs
	sent        atomic.Uint64       // bytes of batches
	uploaded    atomic.Uint64       // bytes of snapshots
}

func (f *feeder) serve(ctx context.Context, stream *streams.Stream, req request) error {
	switch req.Op {
	case pb.Op_OP_ASK:
		answer, h, _ := f.admit(req, nil)
		return frame.Write(stream, f.reply(h, req, answer))
	case pb.Op_OP_RELEASE:
		return frame.Write(stream, f.reply(f.log.view(), req, f.release(req.from)))
	case pb.Op_OP_FETCH:
		return f.serveFetch(stream, req)
	case pb.Op_OP_FOLLOW:
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		defer streams.Bind(ctx, stream)()
		on := &session{stop: stop}
		answer, h, start := f.admit(req, on)
		defer f.leave(req.from, on)
		if err := frame.Write(stream, f.reply(h, req, answer)); err != nil || answer != pb.Answer_ANSWER_OK {
			return err
		}
		stream.Leave()
		return f.feed(ctx, stream.Stream, on, h, start)
	}
	return frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_INVALID})
}

// admit checks a follower's position against this node's history. With a
// session, it also seats the follower and syncs its slot.
func (f *feeder) admit(req request, on *session) (answer pb.Answer, _ history, start *chain.Seal) {
	h := f.log.view()
	if start = req.tip; req.Oldest && start == nil {
		start = h.base
	}
	at := h.prefix(start)
	switch {
	case h.fork != nil:
		return pb.Answer_ANSWER_UNAVAILABLE, h, nil
	case at.Seq > h.applied():
		return pb.Answer_ANSWER_BEHIND, h, nil
	case at.Seq < lastOf(h.base):
		return pb.Answer_ANSWER_PRUNED, h, nil
	}
	up, _ := f.place.watch()
	switch own, err := f.log.digestAt(h, at.Seq); {
	case errors.Is(err, ErrPruned):
		return pb.Answer_ANSWER_PRUNED, f.log.view(), nil
	case err != nil:
		return pb.Answer_ANSWER_UNAVAILABLE, h, nil
	case own != at.Digest:
		return pb.Answer_ANSWER_DISAGREE, h, nil
	case slices.Contains(up.path, req.from) || len(up.path) >= maxPath:
		return pb.Answer_ANSWER_LOOP, h, nil
	}
	slot := downstream{applied: at.Seq, confirmed: min(req.Confirmed, at.Seq), preferred: f.log.prefers(req.from), session: on}
	answer = pb.Answer_ANSWER_OK
	f.log.withSlots(func(s *slots, now history) {
		if now.fork != nil || now.resyncs != h.resyncs || at.Seq < lastOf(now.base) {
			answer = pb.Answer_ANSWER_UNAVAILABLE // the log changed since h
		} else if !s.admit(req.from, slot, req.Stranded, time.Now()) {
			answer = pb.Answer_ANSWER_FULL
		}
	})
	if answer == pb.Answer_ANSWER_OK && on != nil && f.log.saveSlot(req.from, slot.confirmed) != nil {
		answer = pb.Answer_ANSWER_UNAVAILABLE
	}
	return answer, h, start
}

func (f *feeder) leave(id peer.ID, on *session) {
	f.log.withSlots(func(s *slots, _ history) {
		if s.sessionOf(id) == on {
			s.leave(id, time.Now())
		}
	})
}

// release drops the slot of a follower that has another feeder.
func (f *feeder) release(id peer.ID) pb.Answer {
	var streaming, removed bool
	f.log.withSlots(func(s *slots, _ history) {
		// With a stream, the follower may have come back since it sent this.
		streaming = s.sessionOf(id) != nil
		removed = !streaming && s.remove(id)
	})
	if streaming || removed && f.log.save() != nil {
		return pb.Answer_ANSWER_UNAVAILABLE
	}
	return pb.Answer_ANSWER_OK
}

func (f *feeder) serveFetch(stream *streams.Stream, req request) error {
	h := f.log.view()
	m := f.reply(h, req, pb.Answer_ANSWER_UNAVAILABLE)
	switch {
	case h.fork != nil:
	case req.Lsn > h.applied():
		m.Answer = pb.Answer_ANSWER_BEHIND
	case req.Lsn <= lastOf(h.base):
		m.Answer = pb.Answer_ANSWER_PRUNED
	case f.fetches.TryAcquire(1):
		defer f.fetches.Release(1)
		if batches, err := f.log.batches(h, req.Lsn-1, 1); err == nil {
			m.Answer, m.Batch = pb.Answer_ANSWER_OK, batches[0].Raw
			stream.Allow(fetchTimeout)
		}
	}
	return frame.Write(stream, m)
}

func (f *feeder) reply(h history, req request, answer pb.Answer) *pb.Reply {
	up, _ := f.place.watch()
	m := &pb.Reply{Answer: answer, Base: chain.JoinSeals(h.base), Report: f.report(up)}
	held := f.snapshots.held()
	for _, e := range held[:min(len(held), maxManifests)] {
		m.Snapshots = append(m.Snapshots, e.Raw)
	}
	if h.starts.Term() > req.starts.Term() {
		m.Starts = chain.JoinSeals(h.starts...)
	}
	var followers []peer.ID
	f.log.withSlots(func(s *slots, _ history) { followers = without(s.seated.Downstreams(), req.from) })
	// In random order, so that newcomers spread over the subtrees.
	others := shuffled(followers, maxReferrals-1)
	if up.feeder != "" {
		others = append(others, peer.AddrInfo{ID: up.feeder})
	}
	for _, other := range others {
		ref := &pb.Referral{Id: []byte(other.ID)}
		for _, addr := range dial.For(f.host).Refer(req.from, other.ID) {
			if b := addr.Bytes(); len(ref.Addrs) < maxAddrs && len(b) <= maxAddrSize {
				ref.Addrs = append(ref.Addrs, b)
			}
		}
		m.Referrals = append(m.Referrals, ref)
	}
	return m
}

func (f *feeder) report(up upstream) *pb.Report {
	h := f.log.view()
	path := append(encodeIDs(up.path), []byte(h.self))
	// A node at the greatest depth feeds nobody, but must still be understood.
	m := &pb.Report{Path: path[max(0, len(path)-maxPath):], Rooted: up.rooted || h.leads(), Tip: chain.JoinSeals(h.tip), Prompt: f.replication.wanted.Load()}
	if known := f.snapshots.usable(); len(known) > 0 {
		m.Snapshot = known[0].Raw
	}
	return m
}

// feed streams the log to a seated follower, from the batch after start. The
// follower knows the terms of h.
func (f *feeder) feed(ctx context.Context, stream network.Stream, on *session, h history, start *chain.Seal) error {
	id, at, term := stream.Conn().RemotePeer(), h.prefix(start), h.starts.Term()
	defer dial.For(f.host).Keep(id)()
	silent := time.AfterFunc(f.log.node.Timeout, on.stop)
	defer silent.Stop()
	w, err := flow.NewWriter(stream, flow.WriterConfig{
		Scope: f.log.name, Verified: at, Pacer: f.log.node.Pacer, Budget: f.log.node.Budget, Queue: feedQueue,
		OnNote: func(note []byte) error {
			silent.Reset(f.log.node.Timeout)
			return f.acknowledge(id, on, note)
		},
	})
	if err != nil {
		return err
	}
	var notes sync.WaitGroup
	defer notes.Wait()
	defer w.Close()
	notes.Go(func() { f.sendReports(w) })

	for err == nil {
		h, changed := f.log.watch()
		switch {
		case ctx.Err() != nil:
			err = ctx.Err()
		case h.starts.Term() != term:
			term = h.starts.Term()
			err = w.Send(ctx, flow.Item{Prefix: at, Data: chain.JoinSeals(h.starts...)})
		case at.Seq < h.applied():
			at, err = f.forward(ctx, w, id, on, h, at)
		default:
			select {
			case <-changed:
			case <-ctx.Done():
			case <-w.Done():
				err = w.Err()
			}
		}
	}
	return err
}

// forward sends some of the batches after at, and returns the new position.
func (f *feeder) forward(ctx context.Context, w *flow.Writer, id peer.ID, on *session, h history, at flow.Prefix) (flow.Prefix, error) {
	batches, err := f.log.batches(h, at.Seq, readAhead)
	if errors.Is(err, ErrDamaged) {
		_ = w.Flush(ctx) // the batches before the damage are good
	}
	for _, b := range batches {
		var due bool // asked before the send, since the ack may overtake its return
		if f.log.withSlots(func(s *slots, _ history) { due = s.forward(id, on, b.Seal.Last) }); !due {
			return at, context.Canceled
		}
		at = h.prefix(b.Seal)
		if err := w.Send(ctx, flow.Item{Prefix: at, Data: b.Raw}); err != nil {
			return at, err
		}
		f.sent.Add(uint64(len(b.Raw)))
	}
	return at, err
}

func (f *feeder) acknowledge(id peer.ID, on *session, note []byte) (err error) {
	var ack pb.Ack
	if err := proto.Unmarshal(note, &ack); err != nil {
		return err
	}
	var lowered bool
	var h history
	f.log.withSlots(func(s *slots, now history) {
		if h = now; h.tip != nil && ack.Applied == h.tip.Last && !bytes.Equal(ack.Digest, h.tip.Digest[:]) {
			err = errors.New("the ack has another digest than what was sent")
		} else if lowered, err = s.acknowledge(id, on, ack.Applied, ack.Confirmed, time.Now()); lowered {
			wait.Signal(f.log.saveDue)
		}
	})
	if err == nil {
		f.replication.note(h, id, ack.Applied, true)
	}
	return err
}

// sendReports tells a follower this node's path and tip, which also keeps the stream alive.
func (f *feeder) sendReports(w *flow.Writer) {
	for {
		up, moved := f.place.watch()
		w.Note(encodeNote(f.report(up)))
		select {
		case <-time.After(tick):
		case <-moved:
		case <-w.Done():
			return
		}
	}
}
