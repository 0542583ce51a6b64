package broadcast

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	addrbook "github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/redial"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

// One failed dial and the longest pause leave time for a handshake within the
// 10 s that a healed partition may take.
const (
	dialTimeout = 5 * time.Second
	firstPause  = 50 * time.Millisecond
	maxPause    = 3 * time.Second
)

// holePunchTime outlasts libp2p's attempts to upgrade a relayed connection.
const holePunchTime = time.Minute

var errRelayed = errors.New("it is connected only through a circuit relay, and a peering needs a direct connection")

// target is whom a link should have a peering with; the zero value is nobody.
type target struct {
	as      peerstore.Key // this node's key
	peer    peer.ID
	addrs   []multiaddr.Multiaddr
	claimed bool
	dial    bool
}

// link is this node's standing relation to one validator key. It has at most
// one live peering, and dials while it has none.
type link struct {
	s      *Service
	key    peerstore.Key
	sender *sender
	live   atomic.Pointer[peering]
	wake   chan struct{}
	// arrived holds the newest connection that came while the dialer ran.
	arrived chan network.Conn

	target      target
	pending     *peering // this node's hello, not yet answered
	dialing     bool
	stopDial    context.CancelFunc // ends the dial in progress
	reason      string             // why there is no peering
	disowned    bool               // the pinned peer has answered a hello without claiming the key
	upAt        time.Time          // when the last peering began
	backoff     time.Duration      // grows while peerings end before their lanes are open
	dialAt      time.Time          // when that backoff ends
	duplicateAt time.Time          // when a second instance of the peer was last refused
	sent        [tally.Lanes]flow.Count
}

func newLink(s *Service, key peerstore.Key) *link {
	return &link{
		s: s, key: key, sender: s.inboxes.sender(key),
		wake: make(chan struct{}, 1), arrived: make(chan network.Conn, 1), stopDial: func() {},
	}
}

// retarget ends whatever the link has with another peer, for the given reason.
// It needs mu.
func (l *link) retarget(next target, reason string) {
	old := l.target
	l.target = next
	if next.peer != old.peer || next.as != old.as || old.claimed && !next.claimed {
		// The tag is the key's, since a peer may pass from one link to another.
		tag := fmt.Sprintf("foggara/validator/%p", l)
		if old.peer != "" {
			l.s.host.ConnManager().Unprotect(old.peer, tag)
		}
		if next.peer != "" {
			l.s.host.ConnManager().Protect(next.peer, tag)
		}
		l.live.Load().end(reason)
		l.pending.end(reason)
		l.reason, l.disowned = "", false
		l.backOff(false)
	} else if next.dial == old.dial && next.claimed == old.claimed && slices.EqualFunc(next.addrs, old.addrs, multiaddr.Multiaddr.Equal) {
		return
	}
	l.nudge()
	l.keepDialing()
}

// nudge tells the dialer that there is news, and that it should start over.
func (l *link) nudge() {
	l.stopDial()
	wait.Signal(l.wake)
}

// offer gives the dialer a new connection, in place of the dial in progress. It
// needs mu.
func (l *link) offer(conn network.Conn) {
	if l.dialing && !conn.Stat().Limited {
		l.takeArrived()
		l.arrived <- conn
		l.stopDial()
	}
}

func (l *link) takeArrived() network.Conn {
	select {
	case conn := <-l.arrived:
		return conn
	default:
		return nil
	}
}

func (l *link) wantsDial() bool {
	return l.target.dial && l.live.Load() == nil && !l.s.closing.Load()
}

// backOff delays the next dial after a peering that never worked, and otherwise
// ends the delay. It needs mu.
func (l *link) backOff(stillborn bool) {
	if !stillborn {
		l.backoff, l.dialAt = 0, time.Time{}
		return
	}
	l.backoff = min(max(2*l.backoff, firstPause), maxPause)
	l.dialAt = time.Now().Add(wait.Jitter(l.backoff))
}

// keepDialing starts the dialer if it is needed. It needs mu.
func (l *link) keepDialing() {
	if !l.dialing && l.wantsDial() {
		l.dialing = true
		l.s.workers.Go(l.dial)
	}
}

// dial runs while the link has no peering. Both ends dial, since either may be
// the one that cannot be reached.
func (l *link) dial() {
	s := l.s
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		s.mu.Lock()
		l.takeArrived() // connect finds it, if it is still open
		if !l.wantsDial() {
			l.dialing = false
			s.mu.Unlock()
			return
		}
		select {
		case <-l.wake:
		default:
		}
		if early := time.Until(l.dialAt); early > 0 {
			s.mu.Unlock()
			l.rest(early)
			continue
		}
		ctx, cancel := context.WithTimeout(s.ctx, dialTimeout)
		to, released := l.target, l.sender.released
		l.stopDial = cancel
		s.mu.Unlock()

		if released != nil {
			<-released // the last peering may still be closing a dead connection
		}
		began := time.Now()
		conn, err := s.connect(ctx, to)
		cancel()
		if arrived := l.takeArrived(); arrived != nil {
			conn, err = arrived, nil
		}
		if err == nil {
			err = l.sayHello(conn, time.Since(began))
		}
		if err != nil && !errors.Is(err, errCrossed) && !errors.Is(err, context.Canceled) {
			log.Debugw("no peering", "validator", l.key.Short(), "reason", err)
			s.mu.Lock()
			l.reason = reasonOf(err)
			s.mu.Unlock()
		}
		l.rest(wait.Jitter(pause))
	}
}

// rest pauses the dialer. News cuts the pause short, but not to nothing. A
// connection that has closed again is no news, or a peer that closes each one
// would be dialled without end.
func (l *link) rest(d time.Duration) {
	over := time.After(d)
	wait.Sleep(l.s.ctx, min(d, firstPause))
	for {
		select {
		case conn := <-l.arrived:
			if conn.IsClosed() {
				continue
			}
		case <-over:
		case <-l.wake:
		case <-l.s.ctx.Done():
		}
		return
	}
}

// connect returns the newest direct connection, since after a crash it is the
// one that works, or dials one.
func (s *Service) connect(ctx context.Context, to target) (network.Conn, error) {
	conns := s.host.Network().ConnsToPeer(to.peer)
	for _, conn := range slices.Backward(conns) {
		if !conn.IsClosed() && !conn.Stat().Limited {
			return conn, nil
		}
	}
	s.closeRelayed(conns)
	s.host.Peerstore().AddAddrs(to.peer, to.addrs, addrbook.TempAddrTTL)
	redial.Forgive(s.host, to.peer)
	conn, err := s.host.Network().DialPeer(ctx, to.peer)
	switch {
	case err == nil && conn.Stat().Limited:
		return nil, errRelayed
	case err == nil:
		return conn, nil
	case errors.Is(err, swarm.ErrNoAddresses):
		return nil, errors.New("no address is known: it must connect to this network first")
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("dial: no answer in %v from %v", dialTimeout, s.host.Peerstore().Addrs(to.peer))
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, fmt.Errorf("dial: %w", redial.Explain(err))
}

// closeRelayed makes way for a direct dial, which libp2p does not make while it
// has a relayed connection. A young one is left to do what it was opened for.
func (s *Service) closeRelayed(conns []network.Conn) {
	for _, conn := range conns {
		age := time.Since(conn.Stat().Opened)
		if !conn.Stat().Limited || age < spareAge {
			continue
		}
		if age >= holePunchTime || !slices.Contains(s.host.Mux().Protocols(), holepunch.Protocol) {
			_ = conn.Close()
		}
	}
}
