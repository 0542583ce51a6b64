package relay

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	v2 "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/pb"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/node/internal/relay/pb"
)

// rules is whom a node relays for.
type rules struct {
	serve      []peer.ID // as their sentry
	validators bool      // for those behind NAT, unless it is a sentry
}

// refusal says why a peer gets no tunnel, and is empty if it gets one.
func (r rules) refusal(id peer.ID, wantsSentry, isValidator bool) string {
	switch {
	case slices.Contains(r.serve, id):
		return ""
	case wantsSentry || len(r.serve) > 0:
		return "it does not serve this node: add " + id.String() + " to serve under [relay] in its config.toml"
	case !r.validators:
		return "it relays for nobody"
	case !isValidator:
		return "it relays only for validators of its set"
	}
	return ""
}

// served is the tunnels that other nodes keep to this one.
type served struct {
	mu      sync.Mutex
	rules   rules
	tunnels map[peer.ID]*tunnel
}

func (d *served) get(id peer.ID) *tunnel {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.tunnels[id]
}

// add replaces the tunnel that a node had before it restarted.
func (d *served) add(t *tunnel) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tunnels[t.conn.RemotePeer()] = t
}

func (d *served) remove(t *tunnel) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.tunnels, func(_ peer.ID, held *tunnel) bool { return held == t })
}

// SetRules replaces whom this node relays for. A tunnel that they no longer allow
// ends within a second.
func (s *Service) SetRules(serve []peer.ID, validators bool) {
	s.served.mu.Lock()
	defer s.served.mu.Unlock()
	s.served.rules = rules{slices.Clone(serve), validators}
}

// Serves reports whether this node is a sentry of id.
func (s *Service) Serves(id peer.ID) bool { return slices.Contains(s.served.current().serve, id) }

func (d *served) current() rules {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rules
}

func (s *Service) refusal(id peer.ID, wantsSentry bool) string {
	return s.served.current().refusal(id, wantsSentry, s.cfg.Store.IsValidator(id))
}

func (s *Service) serveTunnel(ctx context.Context, stream *streams.Stream, open *pb.Open) error {
	id := stream.Conn().RemotePeer()
	answer := &pb.Opened{Refusal: s.refusal(id, open.Sentry)}
	if dial.IsCircuit(stream.Conn().RemoteMultiaddr()) {
		answer.Refusal = "it is itself reached through a relay"
	}
	if err := frame.Write(stream, answer); err != nil || answer.Refusal != "" {
		return err
	}
	t, err := newTunnel(stream.Detach(), open.Sentry)
	if err != nil {
		return err
	}
	defer s.served.remove(t)
	wanted := func() bool { return s.refusal(id, open.Sentry) == "" && s.served.get(id) == t }
	return t.run(ctx, func() { s.served.add(t) }, wanted, func(ctx context.Context, leg pipe) {
		_ = s.carry(ctx, leg, func(ctx context.Context, to peer.ID) (pipe, error) {
			if !t.sentry {
				return nil, refusal(v2.Status_PERMISSION_DENIED)
			}
			return s.reach(ctx, id, to)
		})
	})
}

// serveHop carries a circuit to a node that has a tunnel here. Any member may reach
// one that is hidden, as it could if it were not. Otherwise the relaying is a
// favour, and is done for trusted peers alone.
func (s *Service) serveHop(ctx context.Context, stream *streams.Stream) error {
	from := stream.Conn().RemotePeer()
	return s.carry(ctx, stream, func(ctx context.Context, to peer.ID) (pipe, error) {
		t := s.served.get(to)
		switch {
		case t == nil:
			return nil, refusal(v2.Status_NO_RESERVATION)
		case dial.IsCircuit(stream.Conn().RemoteMultiaddr()), !t.sentry && !s.cfg.Trusted(from), s.checkMember(ctx, from) != nil:
			return nil, refusal(v2.Status_PERMISSION_DENIED)
		}
		return t.offer(ctx, from)
	})
}

// carry is answerHop with the counts.
func (s *Service) carry(ctx context.Context, near pipe, next func(context.Context, peer.ID) (pipe, error)) error {
	s.circuits.Add(1)
	defer s.circuits.Add(-1)
	return answerHop(ctx, near, func(ctx context.Context, to peer.ID) (pipe, error) {
		far, err := next(ctx, to)
		if err != nil {
			s.refused.Add(1)
		}
		return far, err
	})
}

// offer opens the last leg of a circuit to the tunnel's node.
func (t *tunnel) offer(ctx context.Context, from peer.ID) (pipe, error) {
	leg, err := t.leg(ctx)
	if err != nil {
		return nil, err
	}
	return leg, askStop(ctx, leg, from)
}

func (s *Service) serveStop(ctx context.Context, stream *streams.Stream) error {
	if dial.IsCircuit(stream.Conn().RemoteMultiaddr()) {
		return refusal(v2.Status_PERMISSION_DENIED)
	}
	if err := answerStop(stream); err != nil {
		return err
	}
	s.transport.accept(ctx, stream.Conn(), stream)
	return nil
}
