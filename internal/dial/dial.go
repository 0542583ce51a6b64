// Package dial is how a host reaches peers. It knows where their addresses come
// from, and which of them to keep.
package dial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/core/routing"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/wait"
)

const (
	// routeDelay is how long known addresses get before the routing is asked too.
	routeDelay = time.Second
	// A relayed connection is left alone for relayedAge, to do what it was opened
	// for, and on a host that punches holes until libp2p has given that up.
	relayedAge    = 5 * time.Second
	holePunchTime = time.Minute
)

var (
	// ErrNoAddress means that there was nothing to dial.
	ErrNoAddress = errors.New("no address is known: it must connect to this network first")
	// ErrRelayed means that the only connection goes through a relay that limits it.
	ErrRelayed = errors.New("it is connected only through a circuit relay, and a direct connection is needed")
)

// Dialer dials for one host. Its callers pace their own tries, so it skips
// libp2p's backoff, which outlasts a healed partition by minutes. It has no
// goroutine between calls.
type Dialer struct {
	host    host.Host
	policy  *Policy // may be nil
	routing routing.PeerRouting
}

// For returns the Dialer of h.
func For(h host.Host) *Dialer {
	attached, _ := h.(withPolicy)
	return &Dialer{host: h, policy: attached.policy}
}

// Policy returns the host's, which may be nil.
func (d *Dialer) Policy() *Policy { return d.policy }

// WithRouting returns a Dialer that asks r for a peer whose addresses fail.
func (d *Dialer) WithRouting(r routing.PeerRouting) *Dialer {
	routed := *d
	routed.routing = r
	return &routed
}

// Direct returns the newest connection to id that no relay limits, since after a
// crash it is the one that works. It returns nil if there is none.
func Direct(h host.Host, id peer.ID) network.Conn {
	for _, conn := range slices.Backward(h.Network().ConnsToPeer(id)) {
		if !conn.IsClosed() && !conn.Stat().Limited {
			return conn
		}
	}
	return nil
}

// Dial returns a direct connection to a peer: the one that it has, or else one to
// the given addresses, to those in the host's peerstore, or to those that the
// routing finds. An error is one line.
func (d *Dialer) Dial(ctx context.Context, to peer.AddrInfo) (network.Conn, error) {
	if conn := Direct(d.host, to.ID); conn != nil {
		return conn, nil
	}
	d.closeRelayed(to.ID)
	began := time.Now()
	conn, err := d.routed(ctx, to)
	switch {
	case err == nil && conn.Stat().Limited:
		return nil, ErrRelayed
	case err == nil:
		return conn, nil
	case errors.Is(err, swarm.ErrNoAddresses) && len(to.Addrs) > 0:
		return nil, fmt.Errorf("its addresses %v are on a private network where this node has met no peer: it must announce a public one", to.Addrs)
	case errors.Is(err, swarm.ErrNoAddresses):
		return nil, ErrNoAddress
	case errors.Is(ctx.Err(), context.DeadlineExceeded) && d.policy.hides(to.ID):
		return nil, errors.New("no answer through any sentry")
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("no answer in %v from %v", time.Since(began).Round(time.Second), d.host.Peerstore().Addrs(to.ID))
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, oneLine(err)
}

// routed asks the routing beside a dial that is slow, and after one that fails,
// since a stale address may be silent for all the time that the caller has.
func (d *Dialer) routed(ctx context.Context, to peer.AddrInfo) (network.Conn, error) {
	if d.routing == nil {
		return d.heard(ctx, to)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failed, found := make(chan struct{}), make(chan network.Conn, 1)
	go func() {
		defer close(found)
		select {
		case <-failed:
		case <-time.After(routeDelay):
		case <-ctx.Done():
			return
		}
		if info, err := d.routing.FindPeer(ctx, to.ID); err == nil {
			if conn, err := d.heard(ctx, peer.AddrInfo{ID: to.ID, Addrs: info.Addrs}); err == nil {
				found <- conn
				cancel()
			}
		}
	}()
	conn, err := d.heard(ctx, to)
	if err == nil {
		cancel()
	}
	close(failed)
	if other := <-found; other != nil {
		return other, nil
	}
	return conn, err
}

// heard is Connect for addresses that a peer gave.
func (d *Dialer) heard(ctx context.Context, to peer.AddrInfo) (network.Conn, error) {
	return d.Connect(ctx, peer.AddrInfo{ID: to.ID, Addrs: d.policy.Dialable(to.Addrs)})
}

// Connect dials addresses that the operator gave, whatever their scope. It takes a
// relayed connection too, asks no routing, and returns libp2p's own error.
func (d *Dialer) Connect(ctx context.Context, to peer.AddrInfo) (network.Conn, error) {
	if d.policy.hides(to.ID) {
		to.Addrs = []multiaddr.Multiaddr{AnyCircuit}
	}
	d.host.Peerstore().AddAddrs(to.ID, slices.DeleteFunc(slices.Clone(to.Addrs), func(a multiaddr.Multiaddr) bool { return len(a) == 0 }), peerstore.TempAddrTTL)
	// network.WithForceDirectDial would skip the backoff too, but under it a dial
	// that races with closing the host panics inside libp2p.
	if s, ok := d.host.Network().(interface{ Backoff() *swarm.DialBackoff }); ok {
		s.Backoff().Clear(to.ID)
	}
	return d.host.Network().DialPeer(ctx, to.ID)
}

// Some connects to n of the peers that the host has heard of, n at a time. It moves on from those
// that fail until the time is up.
func (d *Dialer) Some(ctx context.Context, candidates []peer.AddrInfo, n int, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var taken atomic.Int64
	var dials sync.WaitGroup
	for range min(n, len(candidates)) {
		dials.Go(func() {
			for i := taken.Add(1); i <= int64(len(candidates)) && ctx.Err() == nil; i = taken.Add(1) {
				if !d.policy.MayExplore(candidates[i-1].ID) {
					continue
				}
				if _, err := d.heard(ctx, candidates[i-1]); err == nil {
					return
				}
			}
		})
	}
	dials.Wait()
}

// Refer returns the addresses of one peer that another, connected one may be told.
func (d *Dialer) Refer(to, about peer.ID) []multiaddr.Multiaddr {
	if conn := Direct(d.host, to); conn != nil {
		return d.policy.Tellable(conn, d.host.Peerstore().PeerInfo(about))
	}
	return nil
}

// closeRelayed makes way for a direct dial, which libp2p does not make while it
// has a relayed connection.
func (d *Dialer) closeRelayed(id peer.ID) {
	for _, conn := range d.host.Network().ConnsToPeer(id) {
		age := time.Since(conn.Stat().Opened)
		if conn.Stat().Limited && age >= relayedAge &&
			(age >= holePunchTime || !slices.Contains(d.host.Mux().Protocols(), holepunch.Protocol)) {
			_ = conn.Close()
		}
	}
}

var keeps atomic.Uint64

// Keep stops the host's connection manager from trimming id, until release is called.
func (d *Dialer) Keep(id peer.ID) (release func()) {
	tag := fmt.Sprint("foggara/keep/", keeps.Add(1))
	d.host.ConnManager().Protect(id, tag)
	return func() { d.host.ConnManager().Unprotect(id, tag) }
}

// OnConnect returns a channel that is ready after any new connection of h. It
// first calls note, which must not block.
func OnConnect(h host.Host, note func(network.Conn)) <-chan struct{} {
	connected := make(chan struct{}, 1)
	h.Network().Notify(&network.NotifyBundle{ConnectedF: func(_ network.Network, c network.Conn) {
		note(c)
		wait.Signal(connected)
	}})
	return connected
}

// oneLine joins the lines that libp2p gives to each address of a failed dial.
func oneLine(err error) error {
	var failure *swarm.DialError
	if !errors.As(err, &failure) || len(failure.DialErrors) == 0 {
		return err
	}
	var causes []string
	for _, each := range failure.DialErrors {
		if each.Address.Equal(AnyCircuit) {
			return each.Cause // a hidden host dials none of the others
		}
		causes = append(causes, fmt.Sprintf("%s: %v", each.Address, each.Cause))
	}
	return errors.New(WithRemedy(strings.Join(causes, "; ")))
}
