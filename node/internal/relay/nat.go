package relay

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

const (
	// natRelays is how many relays a validator behind NAT keeps.
	natRelays = 3
	// A member that did not relay is asked again after retryPause, and then after
	// twice as long each time, up to maxRetryPause. It may not have had the card yet.
	retryPause    = 2 * time.Second
	maxRetryPause = 5 * time.Minute
)

// attempt is a tunnel that this node has asked of a member.
type attempt struct {
	running bool
	backoff wait.Backoff
	next    time.Time
}

// findRelays keeps tunnels to a few members for as long as this node is a validator
// that they see at another address than its own.
func (s *Service) findRelays(ctx context.Context) {
	attempts := map[network.Conn]*attempt{}
	ended := make(chan *attempt)
	running := 0
	for {
		maps.DeleteFunc(attempts, func(conn network.Conn, a *attempt) bool { return conn.IsClosed() && !a.running })
		view := s.cfg.Store.View()
		var retry <-chan time.Time
		for _, relay := range s.relaysBeyondNAT(view) {
			a := attempts[relay.conn]
			if a == nil {
				a = new(attempt)
				attempts[relay.conn] = a
			}
			if a.running || running == natRelays {
				continue
			}
			if time.Now().Before(a.next) {
				retry = time.After(retryPause)
				continue
			}
			a.running, running = true, running+1
			s.tasks.Go(func(ctx context.Context) {
				err := s.keepTunnel(ctx, relay.conn, relay.addrsBehind, func() { log.Infow("behind NAT, and reachable through a relay", "relay", relay.conn.RemotePeer()) })
				log.Debugw("no relay", "peer", relay.conn.RemotePeer(), "err", err)
				select {
				case ended <- a:
				case <-ctx.Done():
				}
			})
		}
		select {
		case <-ctx.Done():
			return
		case a := <-ended:
			a.running, a.next, running = false, time.Now().Add(a.backoff.Next(retryPause, maxRetryPause)), running-1
		case <-s.identified.news:
		case <-view.Changed():
		case <-retry:
		}
		wait.Sleep(ctx, firstPause) // a burst of news takes one pass
	}
}

// relaysBeyondNAT returns the members to ask, best first.
func (s *Service) relaysBeyondNAT(view *peerstore.View) []identity {
	if self := view.Self(); self.Key.IsZero() || self.Err != nil {
		return nil
	}
	listening := s.host.Network().ListenAddresses()
	relays := slices.DeleteFunc(s.identified.list(), func(relay identity) bool { return !translated(relay.observed, listening) })
	if len(relays) == 0 {
		return nil // without the cost of listing the interfaces
	}
	machine := dial.InterfaceIPs()
	relays = slices.DeleteFunc(relays, func(relay identity) bool { return slices.Contains(machine, dial.IP(relay.observed)) })
	rand.Shuffle(len(relays), func(i, j int) { relays[i], relays[j] = relays[j], relays[i] })
	// One that has relays itself may be reachable only from here.
	slices.SortStableFunc(relays, func(a, b identity) int { return len(dial.Relays(a.listen)) - len(dial.Relays(b.listen)) })
	return relays
}

// translated reports whether a peer sees this node at an IP address that no listener names.
func translated(observed multiaddr.Multiaddr, listening []multiaddr.Multiaddr) bool {
	ip := dial.IP(observed)
	return ip.IsValid() && !ip.IsLoopback() && !slices.ContainsFunc(listening, func(addr multiaddr.Multiaddr) bool { return dial.IP(addr) == ip })
}

// addrsBehind returns the node's addresses while it has a tunnel to the peer. QUIC
// dials from the port that it listens on, so where the peer sees it is one too: when
// two validators dial each other there, each opens its own NAT to the other.
func (relay identity) addrsBehind() []multiaddr.Multiaddr {
	addrs := []multiaddr.Multiaddr{circuitAddr(relay.conn.RemoteMultiaddr(), relay.conn.RemotePeer())}
	if len(relay.observed) == 3 && relay.observed[2].Code() == multiaddr.P_QUIC_V1 {
		addrs = append(addrs, relay.observed)
	}
	return addrs
}
