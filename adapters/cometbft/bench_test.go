package cometbft

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cometbft/cometbft/config"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/shaper"
)

// trial is a chain whose validators each send through one shaped uplink.
type trial struct {
	validators, blockSize int
	rate                  int // bit/s
	delay                 time.Duration
	timeoutCommit         time.Duration
	// The first blocks open the congestion windows, and are not measured.
	warmUp, blocks int
}

// transport starts a chain's members, with the given path between each two.
type transport struct {
	name  string
	start func(c *chain, t trial, path func(from, to int) shaper.Path)
}

// Without a limit MConnection fills the uplink's queue, in which votes then wait.
// Its best is one of these three.
var (
	stockTransports = []transport{
		{"MConnection_unlimited", mconnection(func(trial) int { return 0 })},
		{"MConnection_third", mconnection(func(t trial) int { return t.rate / 8 / 3 })},
		{"MConnection_share", mconnection(func(t trial) int { return t.rate / 8 / (t.validators - 1) })},
		{"CometBFT_libp2p", startLibp2p},
	}
	foggaraTransports = []transport{
		{"Foggara_QUIC", func(c *chain, _ trial, path func(int, int) shaper.Path) { c.startProxied(overQUIC, path) }},
		{"Foggara_TCP", func(c *chain, _ trial, path func(int, int) shaper.Path) { c.startProxied(overTCP, path) }},
	}
)

// BenchmarkProposalToCommit times blocks from the end of PrepareProposal to FinalizeBlock,
// at the median validator and at the last. x-best-stock is the median's time over that
// of the fastest stock transport in the same run.
func BenchmarkProposalToCommit(b *testing.B) {
	t := trial{validators: 10, blockSize: 1 << 20, rate: 20e6, delay: 25 * time.Millisecond, timeoutCommit: time.Second, warmUp: 2, blocks: 3}
	if testing.Short() {
		t = trial{validators: 4, blockSize: 256 << 10, rate: 20e6, delay: 5 * time.Millisecond, timeoutCommit: 200 * time.Millisecond, warmUp: 1, blocks: 2}
	}
	var stock []time.Duration
	for i, transport := range slices.Concat(stockTransports, foggaraTransports) {
		b.Run(transport.name, func(b *testing.B) {
			r := t.run(b, transport)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(r.median.Milliseconds()), "median-ms")
			b.ReportMetric(float64(r.last.Milliseconds()), "last-ms")
			b.ReportMetric(r.copies, "copies")
			if i < len(stockTransports) {
				stock = append(stock, r.median)
			} else if len(stock) > 0 {
				b.ReportMetric(float64(r.median)/float64(slices.Min(stock)), "x-best-stock")
			}
		})
	}
}

type result struct {
	median, last time.Duration // each is the median over the blocks
	copies       float64       // the bytes that uplinks carried, in blocks for each receiver
}

func (t trial) run(b *testing.B, transport transport) result {
	// The queue holds four round trips.
	link := shaper.Config{Rate: t.rate, Delay: t.delay, Queue: int(float64(t.rate) / 8 * 8 * t.delay.Seconds())}
	c, uplinks := newChain(b, t.validators), []*shaper.Link{}
	for _, m := range c.members {
		uplinks = append(uplinks, shaper.NewLink(link))
		b.Cleanup(uplinks[len(uplinks)-1].Close)
		consensus := m.cometConfig.Consensus
		consensus.TimeoutPropose, consensus.TimeoutCommit, consensus.PeerGossipSleepDuration = 15*time.Second, t.timeoutCommit, 10*time.Millisecond
		m.cometConfig.P2P.PexReactor = false
	}
	transport.start(c, t, func(from, to int) shaper.Path { return shaper.Path{Forward: uplinks[from], Back: uplinks[to]} })
	defer c.stopAll()
	for _, m := range c.members {
		c.await("a full mesh", func() bool {
			return m.comet.Switch().Peers().Size() == t.validators-1 && !m.comet.ConsensusReactor().WaitSync() &&
				(m.adapter == nil || m.adapter.Stats().StreamPeers == 0)
		})
	}
	c.grow(1, c.members...)

	carriedUpTo := func(height int64) (bytes int) {
		for _, m := range c.members {
			c.await(fmt.Sprint("height ", height), func() bool { return m.height() >= height })
		}
		for _, l := range uplinks {
			bytes += l.Stats().Delivered
		}
		return bytes
	}
	filled := c.members[0].height() + 2
	first := filled + int64(t.warmUp)
	end := first + int64(t.blocks)
	c.fill(func(height int64) int {
		if height < filled || height >= end {
			return 0
		}
		return t.blockSize
	})
	before := carriedUpTo(first - 1)
	copies := float64(carriedUpTo(end-1)-before) / float64(t.blocks*t.blockSize*(t.validators-1))
	require.Greater(b, copies, 0.9, "blocks went round the shaped links")

	var medians, lasts []time.Duration
	for height := first; height < end; height++ {
		times := c.timesToCommit(height)
		medians, lasts = append(medians, median(times)), append(lasts, slices.Max(times))
	}
	return result{median(medians), median(lasts), copies}
}

// timesToCommit counts from the height's first proposal, so a failed round is included.
func (c *chain) timesToCommit(height int64) (times []time.Duration) {
	var proposals []time.Time
	for _, m := range c.members {
		if at := inspect(m.app, func() time.Time { return m.app.proposed[height] }); !at.IsZero() {
			proposals = append(proposals, at)
		}
	}
	require.NotEmpty(c.t, proposals)
	for _, m := range c.members {
		times = append(times, inspect(m.app, func() time.Time { return m.app.decided[height] }).Sub(slices.MinFunc(proposals, time.Time.Compare)))
	}
	return times
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// mconnection sends up to rate bytes a second to each peer, or with 0 any number.
func mconnection(rate func(trial) int) func(*chain, trial, func(int, int) shaper.Path) {
	return func(c *chain, t trial, path func(from, to int) shaper.Path) {
		for i, m := range c.members {
			cfg := m.cometConfig.P2P
			cfg.SendRate, cfg.RecvRate, cfg.FlushThrottleTimeout = int64(rate(t)), 0, time.Millisecond
			cfg.ListenAddress = fmt.Sprint("127.0.0.1:", freePort(c.t, overTCP))
			var peers []string
			for j, other := range c.members[:i] {
				peers = append(peers, fmt.Sprint(nodeID(other.id()), "@", c.proxy(overTCP, other.cometConfig.P2P.ListenAddress, path(i, j))))
			}
			cfg.PersistentPeers = strings.Join(peers, ",")
			m.startComet()
		}
	}
}

func startLibp2p(c *chain, _ trial, path func(from, to int) shaper.Path) {
	// Every node announces this socket, which answers nobody, so that only the proxies lead to it.
	silent, err := net.ListenPacket("udp4", "127.0.0.1:0")
	require.NoError(c.t, err)
	c.t.Cleanup(func() { silent.Close() })
	for i, m := range c.members {
		cfg := m.cometConfig.P2P
		cfg.ListenAddress, cfg.ExternalAddress = fmt.Sprint("127.0.0.1:", freePort(c.t, overQUIC)), silent.LocalAddr().String()
		cfg.LibP2PConfig.Enabled = true
		for j, other := range c.members[:i] {
			cfg.LibP2PConfig.BootstrapPeers = append(cfg.LibP2PConfig.BootstrapPeers, config.LibP2PBootstrapPeer{
				Host: c.proxy(overQUIC, other.cometConfig.P2P.ListenAddress, path(i, j)).String(), ID: other.id().String(), Persistent: true,
			})
		}
		m.startComet()
	}
}
