package probe

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/node/internal/probe/pb"
)

const (
	protocolID protocol.ID = "/foggara/probe/1"

	maxFrame = 8 << 10
	// exchangeTimeout covers a name's lookup and a dial, which run for all addresses at once.
	exchangeTimeout = 2 * addrTimeout
	maxExchanges    = 16
	// Addresses dialled for all who ask.
	dialRate  = 2 // a second
	dialBurst = 2 * maxAddrs
)

// Config says whom a Service answers, and how it dials.
type Config struct {
	// Member reports whether a peer is on the host's network.
	Member func(peer.ID) bool
	// Visitor returns the options of a visitor, and false if the host may send none.
	Visitor func() ([]libp2p.Option, bool)
}

// Service tells members the time, and whether their addresses can be reached. It
// dials only the IP address that a request came from, and says only whether the
// asker answered, so it can neither be aimed at others nor scan ports.
type Service struct {
	host  host.Host
	cfg   Config
	tasks *tasks.Group
	dials *rate.Limiter
}

// Serve starts the Service of h.
func Serve(h host.Host, cfg Config) *Service {
	s := &Service{host: h, cfg: cfg, tasks: tasks.New(context.Background()), dials: rate.NewLimiter(dialRate, dialBurst)}
	gate := &streams.Gate{Tasks: s.tasks, Timeout: exchangeTimeout, PerPeer: 1, Strangers: maxExchanges}
	h.SetStreamHandler(protocolID, streams.Hello(gate, maxFrame, s.answer))
	return s
}

// Close stops the Service.
func (s *Service) Close() error {
	s.host.RemoveStreamHandler(protocolID)
	s.tasks.Stop()
	return nil
}

func (s *Service) answer(ctx context.Context, stream *streams.Stream, req *pb.Request) error {
	conn := stream.Conn()
	if len(req.Addrs) > maxAddrs || !s.cfg.Member(conn.RemotePeer()) {
		return errors.New("too many addresses, or not a member")
	}
	if err := frame.Write(stream, &pb.Clock{UnixMicros: time.Now().UnixMicro(), Observed: conn.RemoteMultiaddr().Bytes()}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, addrTimeout+time.Second)
	defer cancel()
	verdicts := make([]pb.Verdict, len(req.Addrs))
	var dials sync.WaitGroup
	for i, raw := range req.Addrs {
		dials.Go(func() { verdicts[i].Tried, verdicts[i].Reached = s.dialBack(ctx, conn, raw) })
	}
	dials.Wait()
	for i := range verdicts {
		if err := frame.Write(stream, &verdicts[i]); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) dialBack(ctx context.Context, conn network.Conn, raw []byte) (tried, reached bool) {
	addr, err := multiaddr.NewMultiaddrBytes(raw)
	opts, may := s.cfg.Visitor()
	if err != nil || !may || dial.IsCircuit(conn.RemoteMultiaddr()) || !s.dials.Allow() {
		return false, false
	}
	found, _ := resolve(ctx, addr)
	i := slices.IndexFunc(found, func(a multiaddr.Multiaddr) bool {
		return !dial.IsCircuit(a) && sameIP(a, conn.RemoteMultiaddr())
	})
	if i < 0 {
		return false, false
	}
	return true, Reach(ctx, found[i], conn.RemotePeer(), opts) == nil
}

// sameIP reports whether both addresses begin with one IP address.
func sameIP(a, b multiaddr.Multiaddr) bool {
	return dial.IP(a).IsValid() && dial.IP(a) == dial.IP(b)
}

// Reach says why a new visitor cannot reach the peer at addr, or returns nil.
func Reach(ctx context.Context, addr multiaddr.Multiaddr, id peer.ID, opts []libp2p.Option) error {
	visitor, err := NewVisitor(opts...)
	if err != nil {
		return err
	}
	defer func() { _ = visitor.Close() }()
	addr, _ = peer.SplitAddr(addr)
	full, err := peer.AddrInfoToP2pAddrs(&peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{addr}})
	if err == nil {
		_, err = Visit(ctx, visitor, full[0], func(Step) {})
	}
	return err
}

// Answer is what a peer found.
type Answer struct {
	// Ahead is how far this machine's clock is ahead of the peer's, beyond what
	// the round trip could explain.
	Ahead time.Duration
	// Observed is where the peer sees this node come from.
	Observed multiaddr.Multiaddr
	// Reached has a verdict for each address that the peer tried, by its index.
	Reached map[int]bool
}

// Ask has the peer at the other end of conn try the first addresses of this host.
func Ask(ctx context.Context, conn network.Conn, addrs []multiaddr.Multiaddr) (Answer, error) {
	req, answer := &pb.Request{}, Answer{Reached: map[int]bool{}}
	for _, addr := range addrs[:min(len(addrs), maxAddrs)] {
		req.Addrs = append(req.Addrs, addr.Bytes())
	}
	sent := time.Now()
	err := streams.Call(ctx, conn, protocolID, exchangeTimeout, req, func(s *streams.Stream) error {
		var clock pb.Clock
		if err := frame.Read(s, &clock, maxFrame); err != nil {
			return err
		}
		theirs := time.UnixMicro(clock.UnixMicros)
		answer.Ahead = max(sent.Sub(theirs), 0) + min(time.Since(theirs), 0)
		answer.Observed, _ = multiaddr.NewMultiaddrBytes(clock.Observed)
		for i := range req.Addrs {
			var verdict pb.Verdict
			if err := frame.Read(s, &verdict, maxFrame); err != nil {
				return err
			}
			if verdict.Tried {
				answer.Reached[i] = verdict.Reached
			}
		}
		return nil
	})
	return answer, err
}
