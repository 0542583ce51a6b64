package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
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
	offers   []*reply // willing, but demoted or cut off from the writer
	pruned   []*reply // each with a verified base
	climbed  bool
	full     []peer.ID // each has the next record, and no room
	stranded bool      // only full nodes have the next record
	writer   bool      // some writer answered
	refusal  error     // the first failure, which is the likeliest feeder's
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
		s.asked = s.survey(ctx, s.next, func(r *reply, err error) (bool, []peer.AddrInfo) {
			if q.note(ctx, r, err); err != nil {
				return false, nil
			}
			var referrals []peer.AddrInfo
			found, referrals = q.consider(ctx, r)
			return found != nil, referrals
		})
	}
	slices.SortStableFunc(q.offers, s.byStanding)
	for i := 0; found == nil && i < len(q.offers); i++ {
		found, _ = q.attach(ctx, q.offers[i].from, false)
	}
	q.stranded = len(q.pruned) > 0 && s.view().tip != nil
	for _, id := range q.full {
		if found == nil && q.stranded {
			found, _ = q.attach(ctx, id, false)
		}
	}
	switch {
	case found != nil:
		return found, nil
	case len(q.pruned) > 0 && s.view().tip == nil:
		return q.attachAtOldest(ctx)
	case len(q.pruned) > 0 && len(q.full) == 0:
		return nil, ErrPruned
	}
	return nil, cmp.Or(q.refusal, errors.New("no reachable peer gets this log from a writer"))
}

// consider attaches to a node if it is a good feeder, or returns whom else to ask.
func (q *search) consider(ctx context.Context, r *reply) (*link, []peer.AddrInfo) {
	good := r.refusal() == nil && r.rooted && q.demoted[r.from].IsZero()
	// Taking the first offer would grow the tree from wherever nodes happen to join.
	if r.rooted && !q.writer && !q.climbed && (!good || r.from != q.next) {
		q.climbed = true
		if top := q.climb(ctx, r); top != nil {
			q.note(ctx, top, nil)
			if good {
				q.offers = append(q.offers, r)
			}
			link, referrals := q.consider(ctx, top)
			return link, append(referrals, r.referrals...)
		}
	}
	switch {
	case good:
		link, later := q.attach(ctx, r.from, false)
		return link, cmp.Or(later, r).referrals
	case r.refusal() == nil && (r.rooted || lastOf(r.tip) > q.view().applied()):
		q.offers = append(q.offers, r)
	}
	return nil, r.referrals
}

// climb goes from feeder to feeder, and returns the answer of the top, or nil.
func (q *search) climb(ctx context.Context, r *reply) *reply {
	ctx, cancel := context.WithTimeout(ctx, q.svc.cfg.Timeout/2)
	defer cancel()
	for range len(r.path) - 1 {
		i := slices.IndexFunc(r.referrals, func(info peer.AddrInfo) bool { return info.ID == r.path[len(r.path)-2] })
		if i < 0 || r.referrals[i].ID == q.self {
			return nil
		}
		var err error
		if r, err = q.inquire(ctx, r.referrals[i]); err != nil || !r.rooted {
			return nil
		}
		if len(r.path) == 1 {
			return r
		}
	}
	return nil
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
		q.full = append(without(q.full, r.from), r.from)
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
	hello.Oldest, hello.Stranded = oldest, q.stranded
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
