package cascade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"

	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

var errCurrent = errors.New("no reachable node has a later record")

// search is what the peers said in one search for a feeder.
type search struct {
	*follower
	offers        []*reply // willing, but demoted or cut off from the writer
	pruned        []*reply // each with a verified base
	climbed       bool
	full          []peer.ID // each has the next record, and no room
	stranded      bool      // only nodes without room have the next record
	writer        bool      // some writer answered
	agrees, ahead bool      // some node has this history; some node has later records
	refusal       error     // the first failure, which is the likeliest feeder's
}

// find returns the reply of a feeder that has accepted this node, or why there is none.
func (f *follower) find(ctx context.Context) (found *reply, err error) {
	q := &search{follower: f}
	pin, _ := peer.AddrInfoFromP2pAddr(f.log.view().cfg.From)
	if id := f.place.insisted.Load(); id != nil && *id != "" {
		pin, q.stranded = &peer.AddrInfo{ID: *id}, true
	}
	if pin != nil && pin.ID != f.client.host.ID() {
		f.client.host.Peerstore().AddAddrs(pin.ID, pin.Addrs, peerstore.TempAddrTTL)
		f.asked, q.writer = 1, true // there is nobody else to wait for
		found, _ = q.attach(ctx, pin.ID, false)
	} else {
		f.asked = f.client.survey(ctx, f.next, func(r *reply, err error) (done bool, referrals []peer.AddrInfo) {
			if q.note(ctx, r, err); err == nil {
				found, referrals = q.consider(ctx, r)
			}
			return found != nil, referrals
		})
	}
	slices.SortStableFunc(q.offers, f.ranking.compare)
	for i := 0; found == nil && i < len(q.offers); i++ {
		found, _ = q.attach(ctx, q.offers[i].from, false)
	}
	q.stranded = len(q.pruned) > 0 && f.log.view().tip != nil
	for _, id := range q.full {
		if found == nil && q.stranded {
			found, _ = q.attach(ctx, id, false)
		}
	}
	switch {
	case found != nil:
		return found, nil
	case len(q.pruned) > 0 && f.log.view().tip == nil:
		return q.attachAtOldest(ctx)
	case len(q.pruned) > 0 && len(q.full) == 0:
		return nil, ErrPruned
	case q.agrees && !q.ahead && f.log.view().tip != nil:
		return nil, fmt.Errorf("%w: %w", errCurrent, cmp.Or(q.refusal, errors.New("no writer answered")))
	}
	return nil, cmp.Or(q.refusal, errors.New("no reachable peer gets this log from a writer"))
}

// consider attaches to a node if it is a good feeder, or returns whom else to ask.
func (q *search) consider(ctx context.Context, r *reply) (*reply, []peer.AddrInfo) {
	good := r.refusal() == nil && r.rooted && !q.ranking.isDemoted(r.from)
	// Taking the first offer would grow the tree from wherever nodes happen to join.
	if r.rooted && !q.writer && !q.climbed && (!good || r.from != q.next) {
		q.climbed = true
		if top := q.climb(ctx, r); top != nil {
			q.note(ctx, top, nil)
			if good {
				q.offers = append(q.offers, r)
			}
			found, referrals := q.consider(ctx, top)
			return found, append(referrals, r.referrals...)
		}
	}
	switch {
	case good:
		found, later := q.attach(ctx, r.from, false)
		return found, cmp.Or(later, r).referrals
	case r.refusal() == nil && (r.rooted || lastOf(r.tip) > q.log.view().applied()):
		q.offers = append(q.offers, r)
	}
	return nil, r.referrals
}

// climb goes from feeder to feeder, and returns the answer of the top, or nil.
func (q *search) climb(ctx context.Context, r *reply) *reply {
	ctx, cancel := context.WithTimeout(ctx, q.log.node.Timeout/2)
	defer cancel()
	for range len(r.path) - 1 {
		i := slices.IndexFunc(r.referrals, func(info peer.AddrInfo) bool { return info.ID == r.path[len(r.path)-2] })
		if i < 0 || r.referrals[i].ID == q.client.host.ID() {
			return nil
		}
		var err error
		if r, err = q.client.ask(ctx, r.referrals[i], pb.Op_OP_ASK); err != nil || !r.rooted {
			return nil
		}
		if len(r.path) == 1 {
			return r
		}
	}
	return nil
}

// note learns what it can from an answer.
func (q *search) note(ctx context.Context, r *reply, err error) {
	if err != nil {
		q.refusal = cmp.Or(q.refusal, err)
		return
	}
	h := q.log.view()
	q.refusal = cmp.Or(q.refusal, r.refusal())
	q.writer = q.writer || r.rooted && h.cfg.active(r.from)
	q.ahead = q.ahead || lastOf(r.tip) > h.applied()
	switch r.answer {
	case pb.Answer_ANSWER_OK, pb.Answer_ANSWER_BEHIND, pb.Answer_ANSWER_LOOP:
		q.agrees = true
	case pb.Answer_ANSWER_FULL:
		q.full = append(without(q.full, r.from), r.from)
	case pb.Answer_ANSWER_PRUNED:
		if lastOf(r.base) > h.applied() && h.admits(r.base) {
			q.pruned = append(q.pruned, r)
		}
	case pb.Answer_ANSWER_DISAGREE:
		if !q.ranking.isDemoted(r.from) && h.fork == nil {
			q.ranking.demoted[r.from] = time.Now()
			q.auditor.challenge(ctx, h, r.from)
		}
	}
}

// attach asks a node for a slot and a stream. It returns the reply, if there is
// one, as accepted too if it has the stream.
func (q *search) attach(ctx context.Context, id peer.ID, oldest bool) (accepted, r *reply) {
	q.rememberFeeder(ctx, id)
	hello, h := q.client.hello(pb.Op_OP_FOLLOW)
	hello.Oldest, hello.Stranded = oldest, q.stranded
	r, err := q.client.call(ctx, peer.AddrInfo{ID: id}, hello)
	if err != nil || r.stream == nil {
		q.note(ctx, r, err)
		return nil, r
	}
	r.at = h.prefix(h.tip)
	return r, r
}

// attachAtOldest starts an empty log at the oldest record on offer.
func (q *search) attachAtOldest(ctx context.Context) (*reply, error) {
	if !q.writer && time.Since(q.since) < q.log.node.Timeout {
		return nil, errors.New("the nodes found so far have pruned the first records: looking for one that has more")
	}
	// Each failure takes a node off the list or raises its base.
	hints := slices.Clone(q.pruned)
	for tries := 2 * len(hints); tries > 0 && len(hints) > 0; tries-- {
		slices.SortStableFunc(hints, func(a, b *reply) int { return cmp.Compare(lastOf(a.base), lastOf(b.base)) })
		r, _ := q.attach(ctx, hints[0].from, true)
		if hints = hints[1:]; r == nil {
			continue
		}
		if len(hints) > 0 && lastOf(r.base) > lastOf(hints[0].base) {
			hints = append(hints, r)
		} else if err := q.adoptBase(ctx, r); err != nil {
			q.refusal = fmt.Errorf("feeder %s: %w", r.from, err)
		} else {
			return r, nil
		}
		_ = r.stream.Reset()
	}
	return nil, cmp.Or(q.refusal, ErrPruned)
}

// adoptBase starts an empty log after the batch that a feeder last pruned.
func (q *search) adoptBase(ctx context.Context, feeder *reply) error {
	if feeder.base == nil {
		return nil
	}
	return q.log.write(ctx, func(h history) error {
		if h.tip != nil || !h.follows() || !h.admits(feeder.base) {
			return errors.New("its oldest record does not fit this log")
		}
		feeder.at = h.prefix(feeder.base)
		logger.Warnw("the first records are pruned on every node in reach, so this one starts after them", "log", q.log.name, "lacks", fmt.Sprint("1 to ", feeder.base.Last))
		return q.log.update(func(h *history) { h.base, h.missed = feeder.base, feeder.base.Last })
	})
}

// findAhead returns a node other than the feeder that could deliver the next
// record now, or "".
func (f *follower) findAhead(ctx context.Context, feeder peer.ID) peer.ID {
	var offers []*reply
	f.client.survey(ctx, "", func(r *reply, err error) (bool, []peer.AddrInfo) {
		if err != nil {
			return false, nil
		}
		if r.from != feeder && r.refusal() == nil && lastOf(r.tip) > f.log.view().applied() {
			offers = append(offers, r)
			return !f.ranking.isDemoted(r.from), r.referrals
		}
		return false, r.referrals
	})
	if len(offers) == 0 {
		return ""
	}
	return slices.MinFunc(offers, f.ranking.compare).from
}
