package main

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/shaper"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

const (
	pathMessage = 1 << 20
	// downloadQueue is the FIFO that a download fills, in bandwidth-delay products.
	downloadQueue = 2
)

// tunnelEnds are the addresses of the hub and its peer, in the namespace of a child.
var tunnelEnds = [2]netip.Addr{netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("198.51.100.2")}

// meter counts the bytes written to it.
type meter struct{ atomic.Int64 }

func (m *meter) Write(p []byte) (int, error) {
	m.Add(int64(len(p)))
	return len(p), nil
}

func (t pathTrial) measure(ctx context.Context, e *env) error {
	start := t.simulated
	if t.Kernel {
		start = t.tunnelled
	}
	c, err := start(ctx, e)
	if err == nil {
		err = c.awaitPeerings(ctx)
	}
	if err != nil {
		return err
	}
	var arrived, downloaded meter
	send, err := t.sender(ctx, e, c, &arrived)
	if err == nil && t.Download {
		err = download(e, &downloaded)
	}
	if err == nil {
		err = sleep(ctx, 2*e.Duration)
	}
	if err != nil {
		return err
	}
	if t.timesMessages() {
		return timeMessages(ctx, e, send, &arrived)
	}
	e.spawn(func() (err error) {
		for payload := make([]byte, bulkSize/4); err == nil; {
			err = send(payload)
		}
		return err
	})
	// Losses are few and random, so a sample is long where time is free.
	length := 3 * e.Duration
	if !t.Kernel {
		length = 60 * e.Duration
	}
	for sample := range 1 + e.samples {
		ours, theirs := arrived.Load(), downloaded.Load()
		if err := sleep(ctx, length); err != nil {
			return err
		}
		megabits := func(bytes int64) float64 { return float64(bytes) * 8 / 1e6 / length.Seconds() }
		if sample > 0 {
			if e.record(bulkColumn, megabits(arrived.Load()-ours)); t.Download {
				e.record(downloadColumn, megabits(downloaded.Load()-theirs))
			}
		}
	}
	return nil
}

func timeMessages(ctx context.Context, e *env, send func([]byte) error, arrived *meter) error {
	for i := range 1 + e.samples {
		began := time.Now()
		err := send(make([]byte, pathMessage))
		if err == nil {
			err = await(ctx, "a message", func() bool { return arrived.Load() == int64(i+1)*pathMessage })
		}
		e.record(map[bool]string{true: firstColumn, false: laterColumn}[i == 0], milliseconds(time.Since(began)))
		if err == nil {
			err = sleep(ctx, time.Until(began.Add(time.Second)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sender returns a call that waits for room. The bare stream runs between the same two hosts.
func (t pathTrial) sender(ctx context.Context, e *env, c *cluster, arrived *meter) (func([]byte) error, error) {
	from, to := c.nodes[hub], c.nodes[voter]
	if t.Bare {
		to.Host().SetStreamHandler(bareProtocol, func(s network.Stream) { _, _ = io.Copy(arrived, s) })
		s, err := from.Host().NewStream(ctx, to.ID(), bareProtocol)
		return func(payload []byte) error {
			_, err := s.Write(payload)
			return err
		}, err
	}
	err := c.receive(ctx, e, voter, func(m broadcast.Received) { _, _ = arrived.Write(m.Payload) }, broadcast.Bulk)
	return func(payload []byte) error {
		return from.Broadcaster().Lane(broadcast.Bulk).SendWait(ctx, c.keys[voter], payload)
	}, err
}

func (t pathTrial) simulated(ctx context.Context, _ *env) (*cluster, error) {
	net, err := testnet.New(testnet.Config{
		Validators: 2, Bandwidth: t.Rate, Link: testnet.Link{Latency: t.Delay, Jitter: t.Jitter, Loss: t.Loss},
		Configure: func(_ string, cfg *node.Config) { cfg.NoDHT, cfg.Network.Logs = true, nil },
	})
	if err != nil {
		return nil, err
	}
	return startTestnet(ctx, net)
}

func (t pathTrial) tunnelled(ctx context.Context, e *env) (*cluster, error) {
	link, control := shaper.Config{Rate: t.Rate, Delay: t.Delay}, "bbr"
	if link.Queue = downloadQueue * (scenario{rate: t.Rate}).bytesIn(2*t.Delay); t.Download {
		control = "cubic"
	}
	if err := startTunnel(shaper.Path{Forward: shaper.NewLink(link), Back: shaper.NewLink(link)}, t.Loss, control); err != nil {
		return nil, err
	}
	port := map[bool]string{false: "/udp/4747/quic-v1", true: "/tcp/4747"}[t.TCP]
	at := func(ip netip.Addr) []multiaddr.Multiaddr {
		return []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/" + ip.String() + port)}
	}
	c, err := newCluster(ctx, e, transport{}, allToAll(2), func(i int, cfg *node.Config) {
		cfg.Listen, cfg.Announce = at(tunnelEnds[i]), []multiaddr.Multiaddr{}
	})
	if err != nil {
		return nil, err
	}
	id := multiaddr.StringCast("/p2p/" + c.nodes[voter].ID().String())
	return c, c.nodes[hub].Connect(ctx, slices.Concat(at(shaper.Mirror(tunnelEnds[voter]))[0], id))
}

// download sends without end from the hub's address to its peer's.
func download(e *env, downloaded *meter) error {
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(tunnelEnds[voter], 80)))
	if err != nil {
		return err
	}
	out, err := net.Dial("tcp4", netip.AddrPortFrom(shaper.Mirror(tunnelEnds[voter]), 80).String())
	if err != nil {
		return err
	}
	in, err := listener.Accept()
	if err != nil {
		return err
	}
	e.spawn(func() error {
		_, err := io.Copy(downloaded, in)
		return err
	})
	e.spawn(func() (err error) {
		for zeros := make([]byte, bulkSize); err == nil; {
			_, err = out.Write(zeros)
		}
		return err
	})
	return nil
}
