package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/config"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/internal/shaper"
	"github.com/foggara/foggara/node"
)

const (
	idleColumn   = "Idle p99, ms"
	loadedColumn = "Loaded p99, ms"
	bulkColumn   = "Bulk, Mbit/s"
	// queueDepth is the link's FIFO, in bandwidth-delay products.
	queueDepth = 8
)

// The hub is node 0 and sends everything. Votes go to the node after it.
const hub, voter = 0, 1

// scenario is the hub's link, the same in both directions, and its target.
type scenario struct {
	rate  int // bit/s
	delay time.Duration
	// others is how many nodes take the bulk data. With none, the voter takes it.
	others   int
	slowdown float64
	// share is the least part of the link for bulk data, if above 0.8.
	share float64
}

func (p plan) scenarios() []scenario {
	if p.Quick {
		return []scenario{{rate: 20e6, delay: 2 * time.Millisecond, others: 2, slowdown: 2.5}}
	}
	return []scenario{
		{rate: 100e6, delay: 20 * time.Millisecond, slowdown: 1.4, share: 0.85},
		{rate: 10e6, delay: 20 * time.Millisecond, slowdown: 2.5},
		{rate: 100e6, delay: 100 * time.Millisecond, slowdown: 1.6},
		{rate: 100e6, delay: 20 * time.Millisecond, others: 8, slowdown: 2.5},
	}
}

func (s scenario) link() shaper.Config {
	return shaper.Config{Rate: s.rate, Delay: s.delay, Queue: queueDepth * s.bytesIn(2*s.delay)}
}

func (s scenario) bytesIn(d time.Duration) int { return int(float64(s.rate) / 8 * d.Seconds()) }

// warmUp is how long bulk data flows before the first sample. A long path needs
// its round trips for the transport's slow start.
func (s scenario) warmUp(p plan) time.Duration { return max(2*p.Duration, 20*2*s.delay) }

func (p plan) loadedWindow() time.Duration { return p.Duration * 3 / 2 }

func (s scenario) takers() []int {
	if s.others == 0 {
		return []int{voter}
	}
	takers := make([]int, s.others)
	for i := range takers {
		takers[i] = voter + 1 + i
	}
	return takers
}

// shapedTrial is one row of the table.
type shapedTrial struct {
	scenario
	transport transport
	load      loadKind
	// sentry hides the hub behind a node that has the link in its place.
	sentry bool
}

func (p plan) shapedTrials() (trials []shapedTrial) {
	for _, s := range p.scenarios() {
		for _, l := range []loadKind{{"bulk lane", newLaneLoad}, {"log catch-up", newLogLoad}} {
			for _, t := range transports {
				trials = append(trials, shapedTrial{scenario: s, transport: t, load: l})
			}
		}
	}
	for _, direct := range trials[:len(transports)] {
		direct.sentry, direct.slowdown = true, 2.5
		trials = append(trials, direct)
	}
	return trials
}

func (t shapedTrial) row() string {
	load := t.load.name
	if t.others > 0 {
		load += fmt.Sprintf(" to %d others", t.others)
	}
	if t.sentry {
		load += " through a sentry"
	}
	return fmt.Sprintf("%d Mbit/s, %d ms, %s, %s", t.rate/1e6, t.delay.Milliseconds(), load, t.transport.name)
}

var shapedCase = benchCase{
	name: "shaped", title: "Votes beside bulk data",
	about: func(p plan) string {
		return fmt.Sprintf("A vote's one-way time on a link of the given rate and one-way delay, with a FIFO of %d bandwidth-delay products. "+
			"Loaded samples last %s each, and follow a warm-up of %s or 20 round trips, whichever is longer.", queueDepth, p.loadedWindow(), 2*p.Duration)
	},
	trials: func(p plan) (trials []trial) {
		for _, t := range p.shapedTrials() {
			trials = append(trials, trial{row: t.row(), once: true, run: t.measure})
		}
		return trials
	},
	targets: func(p plan, median lookup) (targets []verdict) {
		for _, t := range p.shapedTrials() {
			row := t.row()
			rate := atLeast(row+": share of the link", median(row, bulkColumn)*1e6/float64(t.rate), max(t.share, 0.8))
			if direct := t; t.sentry {
				direct.sentry = false
				rate = atLeast(row+": share of the direct rate", median(row, bulkColumn)/median(direct.row(), bulkColumn), 0.5)
			}
			targets = append(targets, atMost(row+": loaded p99 / idle p99", median(row, loadedColumn)/median(row, idleColumn), t.slowdown), rate)
		}
		return targets
	},
}

func (t shapedTrial) measure(ctx context.Context, e *env) error {
	up, down := shaper.NewLink(t.link()), shaper.NewLink(t.link())
	e.cleanup(up.Close)
	e.cleanup(down.Close)
	c, err := t.startCluster(ctx, e, shaper.Path{Forward: down, Back: up})
	if err != nil {
		return err
	}
	// Half as much again as the link can carry, so that the data cannot run out.
	l, err := t.load.prepare(ctx, e, c, t.scenario, t.bytesIn(t.warmUp(e.plan)+time.Duration(e.samples)*e.loadedWindow()+time.Second)*3/2)
	if err != nil {
		return err
	}
	v, err := startVotes(ctx, e, c)
	if err != nil {
		return err
	}

	var windows []window
	observe := func(column string, d time.Duration) error {
		w := window{column: column, first: v.sent.Load()}
		start, before := time.Now(), l.delivered()
		err := v.sleep(ctx, d)
		w.end = v.sent.Load()
		if column == loadedColumn {
			w.megabits = float64(l.delivered()-before) * 8 / 1e6 / time.Since(start).Seconds()
		}
		windows = append(windows, w)
		return err
	}
	// What is left of the handshakes passes first: a high idle figure would flatter the ratio.
	if err := sleep(ctx, 10*t.delay); err != nil {
		return err
	}
	for range e.samples {
		if err := observe(idleColumn, e.Duration/2); err != nil {
			return err
		}
	}
	if err := l.start(ctx); err != nil {
		return err
	}
	if err := sleep(ctx, t.warmUp(e.plan)); err != nil {
		return err
	}
	if err := e.sample(func() error { return observe(loadedColumn, e.loadedWindow()) }); err != nil {
		return err
	}
	// The sampled votes must arrive while the link is still loaded.
	took, err := v.stop(ctx)
	if err != nil {
		return err
	}
	up.Set(shaper.Config{Queue: t.link().Queue})
	down.Set(shaper.Config{Queue: t.link().Queue})
	if err := l.finish(ctx); err != nil {
		return err
	}
	if carried, sent := up.Stats().Delivered, l.delivered()+len(took)*messageSize; carried < sent {
		return fmt.Errorf("traffic went round the shaper: it carried %d bytes and %d arrived", carried, sent)
	}
	for _, w := range windows {
		e.record(w.column, percentile(took[w.first:w.end], 99))
		if w.column == loadedColumn {
			e.record(bulkColumn, w.megabits)
		}
	}
	return nil
}

// window is the votes of one sample, and the bulk rate meanwhile.
type window struct {
	column     string
	first, end int64
	megabits   float64
}

// startCluster builds a star in which the only address that anybody announces
// is that of a proxy in front of the hub.
func (t shapedTrial) startCluster(ctx context.Context, e *env, path shaper.Path) (*cluster, error) {
	var mu sync.Mutex
	var proxied []multiaddr.Multiaddr
	// The hub's port is known only once it listens, which is when libp2p first has an address to offer.
	behindProxy := func(listening []multiaddr.Multiaddr) []multiaddr.Multiaddr {
		mu.Lock()
		defer mu.Unlock()
		if proxied == nil && len(listening) > 0 {
			addr, err := startProxy(e, listening[0], path)
			if err != nil {
				e.fail(err)
				return nil
			}
			proxied = []multiaddr.Multiaddr{addr}
		}
		return slices.Clone(proxied)
	}
	if t.sentry {
		return t.startHidden(ctx, e, behindProxy)
	}
	return startCluster(ctx, e, t.transport, star(1+t.others), func(i int, cfg *node.Config) {
		announce := func([]multiaddr.Multiaddr) []multiaddr.Multiaddr { return nil }
		if i == hub {
			announce = behindProxy
		}
		cfg.Home, cfg.Libp2p = e.home(i), []libp2p.Option{libp2p.AddrsFactory(announce)}
	})
}

// startHidden is startCluster with the proxy in front of the hub's sentry.
func (t shapedTrial) startHidden(ctx context.Context, e *env, behindProxy config.AddrsFactory) (*cluster, error) {
	key, _, err := crypto.GenerateEd25519Key(nil)
	if err != nil {
		return nil, err
	}
	id, err := peer.IDFromPrivateKey(key)
	if err != nil {
		return nil, err
	}
	sentry, err := node.New(ctx, node.Config{
		Network: &node.Network{Name: "bench"}, Listen: []multiaddr.Multiaddr{t.transport.listen}, NoDHT: true,
		Serve: []peer.ID{id}, Libp2p: []libp2p.Option{libp2p.AddrsFactory(behindProxy)},
	})
	if err != nil {
		return nil, err
	}
	closeAllLater(e, []*node.Node{sentry})
	inside := multiaddr.StringCast(fmt.Sprint(sentry.Host().Network().ListenAddresses()[0], "/p2p/", sentry.ID()))
	c, err := newCluster(ctx, e, t.transport, star(1+t.others), func(i int, cfg *node.Config) {
		if cfg.Announce = []multiaddr.Multiaddr{}; i == hub {
			cfg.NodeKey, cfg.Sentries = key, []multiaddr.Multiaddr{inside}
		}
	})
	if err != nil {
		return nil, err
	}
	err = await(ctx, "the hub's tunnel", func() bool {
		addrs := c.nodes[hub].Addrs()
		return len(addrs) > 0 && addrs[0][:len(inside)].Equal(sentry.Addrs()[0])
	})
	if err != nil {
		return nil, err
	}
	return c, c.connect(ctx)
}

// startProxy returns the address that stands in for a TCP or QUIC address.
func startProxy(e *env, listening multiaddr.Multiaddr, path shaper.Path) (multiaddr.Multiaddr, error) {
	network, hostPort, err := manet.DialArgs(listening)
	if err != nil {
		return nil, err
	}
	target, err := netip.ParseAddrPort(hostPort)
	if err != nil {
		return nil, err
	}
	start, format := shaper.UDP, "/ip4/%s/udp/%d/quic-v1"
	if network == "tcp4" {
		start, format = shaper.TCP, "/ip4/%s/tcp/%d"
	}
	proxy, err := start(target, path)
	if err != nil {
		return nil, err
	}
	e.cleanupLast(proxy.Close)
	return multiaddr.NewMultiaddr(fmt.Sprintf(format, proxy.Addr().Addr(), proxy.Addr().Port()))
}
