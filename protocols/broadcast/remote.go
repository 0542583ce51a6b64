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
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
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

// target is whom a remote should have a peering with; the zero value is nobody.
type target struct {
	as      peerstore.Key // this node's key
	peer    peer.ID
	addrs   []multiaddr.Multiaddr
	claimed bool
	dial    bool
}

// remote is another validator, as this node knows it. It has at most one live
// peering, and is dialled while it has none.
type remote struct {
	s    *Service
	key  peerstore.Key
	live atomic.Pointer[peering]
	wake chan struct{}
	// arrived holds the newest connection that came while the dialer ran.
	arrived chan network.Conn

	target      target
	release     func()        // lets the connection manager trim the target
	pending     *peering      // this node's hello, not yet answered
	released    chan struct{} // closed when the last peering has closed its streams
	dialing     bool
	stopDial    context.CancelFunc // ends the dial in progress
	reason      string             // why there is no peering
	unclaimed   bool               // the pinned peer has answered a hello without claiming the key
	upAt        time.Time          // when the last peering began
	backoff     wait.Backoff       // grows while peerings end before their lanes are open
	dialAt      time.Time          // when that backoff ends
	duplicateAt time.Time          // when a second instance of the peer was last refused
	sent        [tally.Lanes]flow.Count
}

func newRemote(s *Service, key peerstore.Key) *remote {
	r := &remote{
		s: s, key: key, release: func() {}, released: make(chan struct{}),
		wake: make(chan struct{}, 1), arrived: make(chan network.Conn, 1), stopDial: func() {},
	}
	close(r.released)
	return r
}

// retarget ends whatever r has with another peer, for the given reason.
// It needs mu.
func (r *remote) retarget(next target, reason string) {
	old := r.target
	r.target = next
	if next.peer != old.peer || next.as != old.as || old.claimed && !next.claimed {
		r.release()
		if next.peer != "" {
			r.release = r.s.dialer.Keep(next.peer)
		}
		r.live.Load().end(reason)
		r.pending.end(reason)
		r.reason, r.unclaimed = "", false
		r.backOff(false)
	} else if next.dial == old.dial && next.claimed == old.claimed && slices.EqualFunc(next.addrs, old.addrs, multiaddr.Multiaddr.Equal) {
		return
	}
	r.nudge()
	r.keepDialing()
}

// nudge tells the dialer that there is news, and that it should start over.
func (r *remote) nudge() {
	r.stopDial()
	wait.Signal(r.wake)
}

// offer gives the dialer a new connection, in place of the dial in progress. It
// needs mu.
func (r *remote) offer(conn network.Conn) {
	if r.dialing && !conn.Stat().Limited {
		r.takeArrived()
		r.arrived <- conn
		r.stopDial()
	}
}

func (r *remote) takeArrived() network.Conn {
	select {
	case conn := <-r.arrived:
		return conn
	default:
		return nil
	}
}

func (r *remote) wantsDial() bool {
	return r.target.dial && r.live.Load() == nil && !r.s.closing.Load()
}

// backOff delays the next dial after a peering that never worked, and otherwise
// ends the delay. It needs mu.
func (r *remote) backOff(neverWorked bool) {
	if neverWorked {
		r.dialAt = time.Now().Add(r.backoff.Next(firstPause, maxPause))
	} else {
		r.backoff, r.dialAt = wait.Backoff{}, time.Time{}
	}
}

// keepDialing starts the dialer if it is needed. It needs mu.
func (r *remote) keepDialing() {
	if !r.dialing && r.wantsDial() {
		r.dialing = r.s.tasks.Go(r.dial)
	}
}

// dial runs while there is no peering. Both ends dial, since either may be
// the one that cannot be reached.
func (r *remote) dial(ctx context.Context) {
	s := r.s
	for backoff := (wait.Backoff{}); ; {
		s.mu.Lock()
		r.takeArrived() // Dial finds it, if it is still open
		if !r.wantsDial() {
			r.dialing = false
			s.mu.Unlock()
			return
		}
		select {
		case <-r.wake:
		default:
		}
		if early := max(time.Until(r.dialAt), time.Until(s.holds[r.key].until)); early > 0 {
			s.mu.Unlock()
			r.rest(ctx, early)
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, dialTimeout)
		to, released := peer.AddrInfo{ID: r.target.peer, Addrs: r.target.addrs}, r.released
		r.stopDial = cancel
		s.mu.Unlock()

		<-released // the last peering may still be closing a dead connection
		began := time.Now()
		conn, err := s.dialer.Dial(attempt, to)
		cancel()
		if arrived := r.takeArrived(); arrived != nil {
			conn, err = arrived, nil
		}
		if err == nil {
			err = r.sayHello(conn, time.Since(began))
		} else if !errors.Is(err, dial.ErrNoAddress) && !errors.Is(err, dial.ErrRelayed) {
			err = fmt.Errorf("dial: %w", err)
		}
		if err != nil && !errors.Is(err, errCrossed) && !errors.Is(err, context.Canceled) {
			log.Debugw("no peering", "validator", r.key.Short(), "reason", err)
			s.mu.Lock()
			r.reason = reasonOf(err)
			s.mu.Unlock()
		}
		r.rest(ctx, backoff.Next(firstPause, maxPause))
	}
}

// rest pauses the dialer. News cuts the pause short, but not to nothing. A
// connection that has closed again is no news, or a peer that closes each one
// would be dialled without end.
func (r *remote) rest(ctx context.Context, d time.Duration) {
	over := time.After(d)
	wait.Sleep(ctx, min(d, firstPause))
	for {
		select {
		case conn := <-r.arrived:
			if conn.IsClosed() {
				continue
			}
		case <-over:
		case <-r.wake:
		case <-ctx.Done():
		}
		return
	}
}
