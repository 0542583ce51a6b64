package cascade

import (
	"cmp"
	"context"
	"fmt"
	"sort"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/heads"
)

// fetchTimeout lets the largest batch cross a slow path.
const fetchTimeout = time.Minute

// client puts requests about one log to other nodes.
type client struct {
	log     *replica
	host    host.Host
	dialer  *dial.Dialer
	bundler *streams.Bundler
	topic   *heads.Topic // nil without gossip
	// hear gets each reply, for its seals and manifests.
	hear func(context.Context, *reply)
}

// hello returns a request that states this node's position.
func (c *client) hello(op pb.Op) (*pb.Hello, history) {
	h, confirmed := c.log.position()
	return &pb.Hello{
		Op: op, Log: h.genesis[:], Tip: chain.JoinSeals(h.tip), Starts: chain.JoinSeals(h.recentStarts()...), Confirmed: confirmed.LSN,
	}, h
}

func (c *client) dial(ctx context.Context, to peer.AddrInfo) (network.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, c.log.node.Timeout)
	defer cancel()
	conn, err := c.dialer.Dial(ctx, to)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", to.ID, err)
	}
	return conn, nil
}

// call sends a request, and returns its reply. That carries the stream, for
// the caller to end, if it accepts a request to follow.
func (c *client) call(ctx context.Context, to peer.AddrInfo, hello *pb.Hello) (r *reply, err error) {
	limit, timeout := maxReply, c.log.node.Timeout
	conn, err := c.dial(ctx, to)
	if err != nil {
		return nil, err
	}
	if hello.Op == pb.Op_OP_FETCH {
		limit, timeout = maxFetchReply, fetchTimeout
	}
	err = c.bundler.Call(ctx, conn, timeout, hello, func(s *streams.Stream) (err error) {
		var m pb.Reply
		if err = frame.Read(s, &m, limit); err == nil {
			r, err = parseReply(to.ID, &m)
		}
		if err == nil && hello.Op == pb.Op_OP_FOLLOW && r.refusal() == nil {
			r.stream = s.Detach()
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("no answer from %s: %w", to.ID, err)
	}
	c.hear(ctx, r)
	return r, nil
}

// ask makes a request that needs only this node's position.
func (c *client) ask(ctx context.Context, to peer.AddrInfo, op pb.Op) (*reply, error) {
	hello, _ := c.hello(op)
	return c.call(ctx, to, hello)
}

// fetch returns a peer's sealed batch that holds lsn. If the peer is behind,
// it returns no batch and where the peer ends.
func (c *client) fetch(ctx context.Context, from peer.ID, lsn uint64) (b chain.Batch, end uint64, err error) {
	r, err := c.call(ctx, peer.AddrInfo{ID: from}, &pb.Hello{Op: pb.Op_OP_FETCH, Log: c.log.genesis[:], Lsn: lsn})
	switch {
	case err != nil:
		return b, 0, err
	case r.answer == pb.Answer_ANSWER_BEHIND && lastOf(r.tip) < lsn:
		return b, lastOf(r.tip), nil
	case r.refusal() != nil:
		return b, 0, r.refusal()
	}
	if b, err = c.log.view().inspect(r.batch); err != nil {
		return b, 0, err
	}
	if lsn < b.Seal.First || lsn > b.Seal.Last {
		return b, 0, fmt.Errorf("%s sent a batch without record %d", from, lsn)
	}
	return b, 0, b.Seal.Verify(c.log.genesis)
}

// forkPoint is where a peer's history leaves this node's.
type forkPoint struct {
	// differs is the lowest LSN at which the peer showed a writer's signature on
	// another digest, or 0. Nothing else that it says is believed.
	differs uint64
	// other is the peer's record there, if that is the first to differ.
	other  *chain.Record
	writer peer.ID
}

// locateFork bisects both histories, which a rolling digest allows. What it has
// found so far is good also with an error.
func (c *client) locateFork(ctx context.Context, h history, from peer.ID) (at forkPoint, err error) {
	// If all is pruned, only the last digest can be compared.
	for low, high := max(lastOf(h.base), 1), h.applied(); low <= high; {
		b, end, err := c.fetch(ctx, from, low+(high-low+1)/2)
		switch {
		case err != nil:
			return at, err
		case b.Seal == nil:
			high = end
			continue
		case h.outlived(b.Seal.Writer):
			low = b.Seal.Last + 1 // its word no longer counts
			continue
		}
		differs := func(lsn uint64) bool {
			own, readErr := c.log.digestAt(h, lsn)
			err = cmp.Or(err, readErr)
			return own != b.DigestAt(lsn)
		}
		first, last := max(b.Seal.First-1, lastOf(h.base)), min(b.Seal.Last, h.applied())
		lsn := first + uint64(sort.Search(int(last-first+1), func(i int) bool { return differs(first + uint64(i)) }))
		switch {
		case err != nil:
			return at, err
		case lsn > last:
			low = last + 1
		case lsn == first:
			if at.differs, high = max(lsn, 1), lsn; lsn == lastOf(h.base) {
				return at, nil // they part before the oldest record held
			}
		default:
			for other := range b.Records(lsn - 1) {
				return forkPoint{differs: lsn, other: &other, writer: b.Seal.Writer}, nil
			}
		}
	}
	return at, nil
}
