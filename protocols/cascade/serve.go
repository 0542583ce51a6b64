package cascade

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

func (s *Service) handle(stream network.Stream) {
	s.mu.Lock()
	admitted := s.ctx.Err() == nil && s.hellos.tryAcquire()
	if admitted {
		s.handlers.Add(1)
	}
	s.mu.Unlock()
	if !admitted {
		_ = stream.ResetWithError(network.StreamResourceLimitExceeded)
		return
	}
	defer s.handlers.Done()
	answered := sync.OnceFunc(s.hellos.release)
	defer answered()
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()

	if err := s.serve(ctx, stop, stream, answered); err != nil {
		logger.Debugw("stream ended", "peer", stream.Conn().RemotePeer(), "err", err)
		_ = stream.Reset()
		return
	}
	_ = stream.Close()
}

func (s *Service) serve(ctx context.Context, stop context.CancelFunc, stream network.Stream, answered func()) error {
	_ = stream.SetDeadline(time.Now().Add(s.cfg.Timeout))
	var hello pb.Hello
	if err := frame.Read(stream, &hello, maxHello); err != nil {
		return err
	}
	req, err := parseRequest(stream.Conn().RemotePeer(), &hello)
	if err != nil {
		return frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_INVALID})
	}
	s.mu.Lock()
	l := s.logs[chain.Digest(req.Log)]
	s.mu.Unlock()
	if l == nil {
		return frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_UNKNOWN_LOG})
	}
	l.hear(ctx, req.from, append(req.starts, req.tip)...)

	switch req.Op {
	case pb.Op_OP_ASK:
		answer, v, _ := l.admit(req, nil)
		return frame.Write(stream, l.reply(v, req, answer))
	case pb.Op_OP_RELEASE:
		return frame.Write(stream, l.reply(l.view(), req, l.release(req.from)))
	case pb.Op_OP_FETCH:
		return l.serveFetch(stream, req)
	case pb.Op_OP_FOLLOW:
		session := &feeding{stop: stop}
		defer l.endSession(req.from, session)
		answer, v, start := l.admit(req, session)
		if err := frame.Write(stream, l.reply(v, req, answer)); err != nil || answer != pb.Answer_ANSWER_OK {
			return err
		}
		answered()
		return l.feed(ctx, stream, session, v, start)
	}
	return frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_INVALID})
}

// admit checks a follower's position against this node's history. With a
// session, it also seats the follower and syncs its slot.
func (l *Log) admit(req request, session *feeding) (_ pb.Answer, _ view, start *chain.Seal) {
	v := l.view()
	if start = req.tip; req.Oldest && start == nil {
		start = v.base
	}
	at := v.prefix(start)
	switch {
	case v.fork != nil:
		return pb.Answer_ANSWER_UNAVAILABLE, v, nil
	case at.Seq > v.applied():
		return pb.Answer_ANSWER_BEHIND, v, nil
	case at.Seq < lastOf(v.base):
		return pb.Answer_ANSWER_PRUNED, v, nil
	}
	switch own, err := l.digestAt(v, at.Seq); {
	case errors.Is(err, ErrPruned):
		return pb.Answer_ANSWER_PRUNED, l.view(), nil
	case err != nil:
		return pb.Answer_ANSWER_UNAVAILABLE, v, nil
	case own != at.Digest:
		return pb.Answer_ANSWER_DISAGREE, v, nil
	}
	answer := l.seat(v, req, at.Seq, session)
	if answer == pb.Answer_ANSWER_OK && session != nil && l.storeSlot(req.from) != nil {
		answer = pb.Answer_ANSWER_UNAVAILABLE
	}
	return answer, v, start
}

// storeSlot syncs a slot that is new or lower. One that is neither needs no
// write, so a node with a full disk still feeds its followers.
func (l *Log) storeSlot(id peer.ID) error {
	l.mu.Lock()
	f := l.followers[id]
	stored := f == nil || f.stored
	l.mu.Unlock()
	if stored {
		return nil
	}
	err := l.update(nil)
	l.mu.Lock()
	defer l.mu.Unlock()
	f.stored = err == nil
	return err
}

func (l *Log) seat(v view, req request, start uint64, session *feeding) pb.Answer {
	preferred := l.preferred(v, req.from)
	l.mu.Lock()
	defer l.mu.Unlock()
	displaced, room := l.seatLocked(req.from, preferred)
	// Without the spare seat, records that only this node has kept would never
	// reach the follower that it keeps them for.
	if !room && req.Stranded && session != nil && l.seatedLocked() <= l.svc.cfg.MaxFollowers {
		displaced, room, session.lent, session.lentUntil = "", true, true, v.applied()
	}
	switch path := l.upstream.path; {
	case l.fork != nil || l.resyncs != v.resyncs || start < lastOf(l.base):
		return pb.Answer_ANSWER_UNAVAILABLE // the log changed since v
	case slices.Contains(path, req.from) || len(path) >= maxPath:
		return pb.Answer_ANSWER_LOOP
	case !room:
		return pb.Answer_ANSWER_FULL
	case session == nil:
		return pb.Answer_ANSWER_OK
	}
	f := &follower{applied: start, confirmed: min(req.Confirmed, start), preferred: preferred, session: session}
	if old := l.followers[req.from]; old != nil {
		f.stored = old.stored && old.confirmed <= f.confirmed
	}
	l.removeLocked(req.from)
	l.leaveLocked(displaced)
	session.sent, session.heard = start, time.Now()
	l.followers[req.from] = f
	l.placeLocked(req.from)
	return pb.Answer_ANSWER_OK
}

func (l *Log) endSession(id peer.ID, session *feeding) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.followers[id]; f != nil && f.session == session {
		l.leaveLocked(id)
	}
}

// release drops the slot of a follower that has another feeder.
func (l *Log) release(id peer.ID) pb.Answer {
	l.mu.Lock()
	f := l.followers[id]
	// With a stream, the follower may have come back since it sent this.
	streaming := f != nil && f.session != nil
	if f != nil && !streaming {
		l.removeLocked(id)
	}
	l.mu.Unlock()
	if streaming || f != nil && l.update(nil) != nil {
		return pb.Answer_ANSWER_UNAVAILABLE
	}
	return pb.Answer_ANSWER_OK
}

func (l *Log) serveFetch(stream network.Stream, req request) error {
	v := l.view()
	m := l.reply(v, req, pb.Answer_ANSWER_UNAVAILABLE)
	switch {
	case v.fork != nil:
	case req.Lsn > v.applied():
		m.Answer = pb.Answer_ANSWER_BEHIND
	case req.Lsn <= lastOf(v.base):
		m.Answer = pb.Answer_ANSWER_PRUNED
	case l.svc.fetches.tryAcquire():
		defer l.svc.fetches.release()
		if batches, err := l.batches(v, req.Lsn-1, 1); err == nil {
			m.Answer, m.Batch = pb.Answer_ANSWER_OK, batches[0].Raw
			_ = stream.SetDeadline(time.Now().Add(fetchTimeout))
		}
	}
	return frame.Write(stream, m)
}

func (l *Log) reply(v view, req request, answer pb.Answer) *pb.Reply {
	m := &pb.Reply{Answer: answer, Base: chain.JoinSeals(v.base)}
	if v.starts.Term() > req.starts.Term() {
		m.Starts = chain.JoinSeals(v.starts...)
	}
	l.mu.Lock()
	m.Report = l.reportLocked()
	var others []peer.ID
	for id, f := range l.followers {
		if f.session != nil && id != req.from {
			others = append(others, id)
		}
	}
	feeder := l.upstream.feeder
	l.mu.Unlock()

	// In random order, so that newcomers spread over the subtrees.
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	if others = others[:min(len(others), maxReferrals-1)]; feeder != "" {
		others = append(others, feeder)
	}
	for _, id := range others {
		ref := &pb.Referral{Id: []byte(id)}
		for _, addr := range l.svc.host.Peerstore().Addrs(id) {
			if b := addr.Bytes(); len(ref.Addrs) < maxAddrs && len(b) <= maxAddrSize {
				ref.Addrs = append(ref.Addrs, b)
			}
		}
		m.Referrals = append(m.Referrals, ref)
	}
	return m
}

func (l *Log) reportLocked() *pb.Report {
	path := append(encodeIDs(l.upstream.path), []byte(l.self))
	return &pb.Report{
		// A node at the greatest depth feeds nobody, but must still be understood.
		Path:   path[max(0, len(path)-maxPath):],
		Rooted: l.upstream.rooted || l.viewLocked().leads(),
		Tip:    chain.JoinSeals(l.tip),
	}
}
