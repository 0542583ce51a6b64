package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node/internal/relay/pb"
)

// own is this node's tunnels to relays, each with the addresses that it gives the node.
type own struct {
	mu      sync.Mutex
	tunnels map[*tunnel][]multiaddr.Multiaddr
	changed wait.Change
}

// set removes t if it has no addresses.
func (o *own) set(t *tunnel, addrs []multiaddr.Multiaddr) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.tunnels[t] = addrs; addrs == nil {
		delete(o.tunnels, t)
	}
	o.changed.Notify()
}

func (o *own) addrs() []multiaddr.Multiaddr {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(o.tunnels))...)
}

func (o *own) list() []*tunnel {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Keys(o.tunnels))
}

// await returns the tunnels in random order, once there is one.
func (o *own) await(ctx context.Context) ([]*tunnel, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.changed.Until(ctx, &o.mu, func() bool { return len(o.tunnels) > 0 }) != nil {
		return nil, errors.New("no sentry is connected")
	}
	tunnels := slices.Collect(maps.Keys(o.tunnels))
	rand.Shuffle(len(tunnels), func(i, j int) { tunnels[i], tunnels[j] = tunnels[j], tunnels[i] })
	return tunnels, nil
}

// keepTunnel opens a tunnel to the relay at the end of via, and returns when it has
// ended. Meanwhile the node publishes what addrs returns.
func (s *Service) keepTunnel(ctx context.Context, via network.Conn, addrs func() []multiaddr.Multiaddr, up func()) error {
	stream, err := streams.Open(ctx, via, tunnelProtocol, silence, &pb.Open{Sentry: s.hidden})
	if err != nil {
		return err
	}
	var answer pb.Opened
	switch err := frame.Read(stream, &answer, maxMessage); {
	case streams.Unsupported(err):
		return stream.End(errors.New("it cannot relay: upgrade it"))
	case err != nil:
		return stream.End(err)
	case answer.Refusal != "":
		return stream.End(errors.New(answer.Refusal))
	}
	t, err := newTunnel(stream.Detach(), s.hidden)
	if err != nil {
		return stream.End(err)
	}
	defer s.dialer.Keep(via.RemotePeer())()
	var published []multiaddr.Multiaddr
	publish := func(now []multiaddr.Multiaddr) {
		if !slices.EqualFunc(now, published, multiaddr.Multiaddr.Equal) {
			published = now
			s.own.set(t, now)
			// The host itself looks at its addresses only every few seconds.
			if !s.tasks.Cancelled() {
				s.cfg.Store.SetAddrs(s.host.Addrs())
			}
		}
	}
	defer publish(nil)
	return t.run(ctx, func() { publish(addrs()); up() }, func() bool { publish(addrs()); return true }, func(ctx context.Context, leg pipe) {
		if answerStop(leg) == nil {
			s.transport.accept(ctx, via, leg)
		}
	})
}

// open returns a circuit to a peer: through the relay in addr, or for a hidden node
// through any of its sentries.
func (s *Service) open(ctx context.Context, addr multiaddr.Multiaddr, to peer.ID) (*conn, error) {
	if s.hidden {
		return s.openHidden(ctx, to)
	}
	relays := dial.Relays([]multiaddr.Multiaddr{addr})
	if len(relays) == 0 {
		return nil, errors.New("the address names no relay")
	}
	via, err := s.dialer.Dial(ctx, relays[0])
	if err != nil {
		return nil, fmt.Errorf("cannot reach its relay: %w", err)
	}
	return s.hop(ctx, via, to)
}

func (s *Service) openHidden(ctx context.Context, to peer.ID) (*conn, error) {
	tunnels, err := s.own.await(ctx)
	if err != nil {
		return nil, err
	}
	c, failures := wait.First(ctx, len(tunnels), 2*headStart, func(ctx context.Context, i int) (*conn, error) {
		leg, err := tunnels[i].leg(ctx)
		if err == nil {
			_, err = askHop(ctx, leg, to)
		}
		return &conn{pipe: leg, via: tunnels[i].conn, tasks: s.tasks, release: func() {}}, err
	}, func(c *conn) { _ = c.Close() })
	return c, cmp.Or(failures...)
}
