package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	// maxAsked bounds the peers that one search asks, and maxWritersAsked how
	// many of them may be writers.
	maxAsked        = 96
	maxWritersAsked = 24
	// stagger is how long one peer may take before the next is asked too. The
	// head start keeps the tree shallow.
	stagger = 400 * time.Millisecond
)

// link is a stream that a feeder has accepted.
type link struct {
	*reply
	stream network.Stream
	at     flow.Prefix
}

// search is what the peers said in one search for a feeder.
type search struct {
	*seeker
	offers  []*reply // willing, but demoted or cut off from the writer
	pruned  []*reply // each with a verified base
	full    bool     // some node has the next record, and no room
	writer  bool     // some writer answered
	refusal error    // the first failure, which is the likeliest feeder's
}

// find returns a link to a feeder, or why there is none.
func (s *seeker) find(ctx context.Context) (*link, error) {
	q := &search{seeker: s}
	var found *link
	pin, _ := peer.AddrInfoFromP2pAddr(s.view().cfg.From)
	if pin != nil && pin.ID != s.self {
		s.svc.host.Peerstore().AddAddrs(pin.ID, pin.Addrs, peerstore.TempAddrTTL)
		s.asked, q.writer = 1, true // there is nobody else to wait for
		found, _ = q.attach(ctx, pin.ID, false)
	} else {
		s.asked = s.survey(ctx, s.next, func(r *reply, err error) (done bool, referrals []peer.AddrInfo) {
			q.note(ctx, r, err)
			switch {
			case err != nil:
				return false, nil
			case r.refusal() != nil:
			case r.rooted && s.demoted[r.from].IsZero():
				var later *reply
				if found, later = q.attach(ctx, r.from, false); later != nil {
					r = later
				}
			case r.rooted || lastOf(r.tip) > s.view().applied():
				q.offers = append(q.offers, r)
			}
			return found != nil, r.referrals
		})
	}
	slices.SortStableFunc(q.offers, s.byStanding)
	for i := 0; found == nil && i < len(q.offers); i++ {
		found, _ = q.attach(ctx, q.offers[i].from, false)
	}
	switch {
	case found != nil:
		return found, nil
	case len(q.pruned) > 0 && s.view().tip == nil:
		return q.attachAtOldest(ctx)
	case len(q.pruned) > 0 && !q.full:
		return nil, ErrPruned
	}
	return nil, cmp.Or(q.refusal, errors.New("no reachable peer gets this log from a writer"))
}

// byStanding puts demoted feeders last, the most recently demoted at the end.
func (s *seeker) byStanding(a, b *reply) int { return s.demoted[a.from].Compare(s.demoted[b.from]) }

// note learns what it can from an answer.
func (q *search) note(ctx context.Context, r *reply, err error) {
	if err != nil {
		q.refusal = cmp.Or(q.refusal, err)
		return
	}
	v := q.view()
	q.refusal = cmp.Or(q.refusal, r.refusal())
	q.writer = q.writer || r.rooted && v.cfg.active(r.from)
	switch r.answer {
	case pb.Answer_ANSWER_FULL:
		q.full = true
	case pb.Answer_ANSWER_PRUNED:
		if lastOf(r.base) > v.applied() && v.starts.Admits(r.base) && v.authorize(r.base) == nil {
			q.pruned = append(q.pruned, r)
		}
	case pb.Answer_ANSWER_DISAGREE:
		if _, demoted := q.demoted[r.from]; !demoted && v.fork == nil {
			q.demoted[r.from] = time.Now()
			q.challenge(ctx, v, r.from)
		}
	}
}

// attach asks a node for a slot and a stream.
func (q *search) attach(ctx context.Context, id peer.ID, oldest bool) (*link, *reply) {
	q.court(ctx, id)
	hello, v := q.hello(pb.Op_OP_FOLLOW)
	hello.Oldest = oldest
	stream, r, err := q.call(ctx, id, hello)
	if err == nil && r.refusal() == nil {
		return &link{reply: r, stream: stream, at: v.prefix(v.tip)}, r
	}
	if err == nil {
		_ = stream.Close()
	}
	q.note(ctx, r, err)
	return nil, r
}

// attachAtOldest starts an empty log at the oldest record on offer.
func (q *search) attachAtOldest(ctx context.Context) (*link, error) {
	if !q.writer && time.Since(q.since) < q.svc.cfg.Timeout {
		return nil, errors.New("the nodes found so far have pruned the first records: looking for one that has more")
	}
	// Each failure takes a node off the list or raises its base.
	hints := slices.Clone(q.pruned)
	for range 2 * len(hints) {
		slices.SortStableFunc(hints, func(a, b *reply) int { return cmp.Compare(lastOf(a.base), lastOf(b.base)) })
		link, _ := q.attach(ctx, hints[0].from, true)
		if link == nil {
			if hints = hints[1:]; len(hints) == 0 {
				break
			}
			continue
		}
		if len(hints) > 1 && lastOf(link.base) > lastOf(hints[1].base) {
			hints[0] = link.reply
		} else if err := q.adoptBase(ctx, link); err != nil {
			q.refusal = fmt.Errorf("feeder %s: %w", link.from, err)
			hints = hints[1:]
		} else {
			return link, nil
		}
		if _ = link.stream.Reset(); len(hints) == 0 {
			break
		}
	}
	return nil, q.refusal
}

// findAhead returns a node other than the feeder that could deliver the next
// record now, or "".
func (s *seeker) findAhead(ctx context.Context, feeder peer.ID) peer.ID {
	var offers []*reply
	s.survey(ctx, "", func(r *reply, err error) (bool, []peer.AddrInfo) {
		if err != nil {
			return false, nil
		}
		if r.from != feeder && r.refusal() == nil && lastOf(r.tip) > s.view().applied() {
			offers = append(offers, r)
			return s.demoted[r.from].IsZero(), r.referrals
		}
		return false, r.referrals
	})
	if len(offers) == 0 {
		return ""
	}
	return slices.MinFunc(offers, s.byStanding).from
}

// survey asks peers, from the top of the tree down, until take is done with
// them, and returns how many it asked. It calls take on the caller's goroutine.
func (l *Log) survey(ctx context.Context, first peer.ID, take func(*reply, error) (done bool, referrals []peer.AddrInfo)) int {
	type outcome struct {
		reply *reply
		err   error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome, maxAsked)
	// Referrals and other peers take turns, so that neither can use up the search.
	queues := [2][]peer.AddrInfo{l.likelyFeeders(first), l.otherPeers()}
	seen := map[peer.ID]bool{l.self: true, "": true}
	asked, waiting := 0, 0
	for ctx.Err() == nil {
		var later <-chan time.Time
		if info, ok := nextCandidate(&queues, seen, asked); ok {
			asked, waiting, later = asked+1, waiting+1, time.After(stagger)
			l.svc.host.Peerstore().AddAddrs(info.ID, info.Addrs, peerstore.TempAddrTTL)
			asking.Go(func() {
				hello, _ := l.hello(pb.Op_OP_ASK)
				r, err := l.ask(ctx, info.ID, hello)
				outcomes <- outcome{r, err}
			})
		} else if waiting == 0 {
			break
		}
		select {
		case o := <-outcomes:
			waiting--
			done, referrals := take(o.reply, o.err)
			if done {
				return asked
			}
			for _, info := range referrals {
				// A writer whose address was unknown deserves another try.
				if len(info.Addrs) > 0 && len(l.svc.host.Peerstore().Addrs(info.ID)) == 0 && info.ID != l.self {
					delete(seen, info.ID)
				}
			}
			queues[0] = append(queues[0], referrals...)
		case <-later:
		case <-ctx.Done():
		}
	}
	return asked
}

// nextCandidate takes a peer from the first queue, and one in four from the second.
func nextCandidate(queues *[2][]peer.AddrInfo, seen map[peer.ID]bool, asked int) (peer.AddrInfo, bool) {
	for asked < maxAsked && len(queues[0])+len(queues[1]) > 0 {
		q := &queues[0]
		if len(*q) == 0 || asked%4 == 3 && len(queues[1]) > 0 {
			q = &queues[1]
		}
		info := (*q)[0]
		if *q = (*q)[1:]; !seen[info.ID] {
			seen[info.ID] = true
			return info, true
		}
	}
	return peer.AddrInfo{}, false
}

// likelyFeeders returns first, and then the nodes that are writing.
func (l *Log) likelyFeeders(first peer.ID) []peer.AddrInfo {
	v := l.view()
	if !v.cfg.Shared {
		return []peer.AddrInfo{{ID: first}, {ID: v.cfg.owner(v.starts.Term())}}
	}
	writers := slices.DeleteFunc(slices.Clone(v.cfg.Writers), func(id peer.ID) bool { return !v.cfg.active(id) })
	return append([]peer.AddrInfo{{ID: first}}, shuffled(writers, maxWritersAsked)...)
}

// otherPeers returns connected peers that may have the log.
func (l *Log) otherPeers() []peer.AddrInfo {
	var onTopic []peer.ID
	if l.topic != nil {
		onTopic = l.topic.Peers()
	}
	h := l.svc.host
	speakers := slices.DeleteFunc(h.Network().Peers(), func(id peer.ID) bool {
		p, err := h.Peerstore().FirstSupportedProtocol(id, ProtocolID)
		return err != nil || p == ""
	})
	return append(shuffled(onTopic, maxAsked), shuffled(speakers, maxAsked)...)
}

func shuffled(ids []peer.ID, limit int) []peer.AddrInfo {
	var infos []peer.AddrInfo
	for _, i := range rand.Perm(len(ids))[:min(len(ids), limit)] {
		infos = append(infos, peer.AddrInfo{ID: ids[i]})
	}
	return infos
}
