package secret

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
)

const (
	proofTimeout = 10 * time.Second
	// maxUnproven bounds the inbound connections that have yet to prove a secret. The
	// oldest gives way, so to crowd out a member takes that many handshakes in one round trip.
	maxUnproven = 1024
)

var log = logging.Logger("foggara/secret")

// Guard holds the secrets of one host, and admits its connections.
type Guard struct {
	keys     atomic.Pointer[[]Key]
	unproven *lru.Cache[*conn, context.CancelCauseFunc]
	network  network.Network // set while the host is built

	missing, wrong, slow, crowded atomic.Uint64
}

// NewGuard returns a Guard for keys that have passed Check.
func NewGuard(keys []Key) *Guard {
	g := new(Guard)
	g.keys.Store(&keys)
	g.unproven, _ = lru.NewWithEvict(maxUnproven, func(_ *conn, cancel context.CancelCauseFunc) { cancel(errCrowded) }) // fails only for a size below 1
	return g
}

// Keys returns the secrets in force, which the caller must not change.
func (g *Guard) Keys() []Key { return *g.keys.Load() }

// SetKeys replaces the secrets, and closes the connections that proved none of the new ones.
func (g *Guard) SetKeys(keys []Key) {
	g.keys.Store(&keys)
	for _, c := range g.network.Conns() {
		g.recheck(g.network, c)
	}
}

func (g *Guard) recheck(_ network.Network, c network.Conn) {
	if !g.admits(c) {
		_ = c.CloseWithError(codeWrong)
	}
}

func (g *Guard) admits(c network.Conn) bool {
	return slices.ContainsFunc(provedOn(c), func(k Key) bool { return slices.Contains(g.Keys(), k) })
}

// Connections counts for each secret, by its ID, the connections that proved it.
func (g *Guard) Connections() map[string]int {
	counts, conns := map[string]int{}, g.network.Conns()
	for _, k := range g.Keys() {
		counts[k.ID()] = len(slices.DeleteFunc(slices.Clone(conns), func(c network.Conn) bool { return !slices.Contains(provedOn(c), k) }))
	}
	return counts
}

// Refusals counts the connections refused since the start, by reason.
func (g *Guard) Refusals() map[string]uint64 {
	return map[string]uint64{"missing": g.missing.Load(), "wrong": g.wrong.Load(), "slow": g.slow.Load(), "crowded": g.crowded.Load()}
}

// admit runs the exchange on raw, unless a lower layer has. On failure it closes raw.
func (g *Guard) admit(ctx context.Context, raw transport.CapableConn, as side) (transport.CapableConn, error) {
	if provedOn(raw) != nil {
		return raw, nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timely, stop := context.WithTimeoutCause(ctx, proofTimeout, errSlow)
	defer stop()

	c := newConn(raw)
	exchange, patience := c.ask, time.Duration(0)
	if as == listener {
		exchange, patience = c.answer, linger
		g.unproven.Add(c, cancel)
		defer g.unproven.Remove(c)
	}
	err := exchange(timely, g.Keys())
	if err == nil {
		_ = c.stream.Close()
		return c, nil
	}
	if timely.Err() != nil {
		err = context.Cause(timely)
	}
	g.count(err)
	log.Debugw("refused a connection", "peer", raw.RemotePeer(), "addr", raw.RemoteMultiaddr(), "err", err)
	telling, done := context.WithTimeout(timely, patience)
	defer done()
	c.refuse(telling, as, err)
	return nil, err
}

// count leaves out a connection that broke, and a dial that was called off.
func (g *Guard) count(err error) {
	switch {
	case errors.Is(err, ErrWrong):
		g.wrong.Add(1)
	case errors.Is(err, ErrRefused):
		g.missing.Add(1)
	case errors.Is(err, errSlow):
		g.slow.Add(1)
	case errors.Is(err, errCrowded):
		g.crowded.Add(1)
	}
}
