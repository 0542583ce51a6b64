package node

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/node/internal/limits"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/membership"
)

// requireNoDown returns a check that no peering of n has dropped since.
func requireNoDown(t *testing.T, n *Node) (check func()) {
	watcher := n.Broadcaster().Watch()
	return func() {
		defer watcher.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		for event, err := watcher.Next(ctx); err == nil; event, err = watcher.Next(ctx) {
			require.Equal(t, broadcast.Up, event.Kind, event.Reason)
		}
	}
}

// member starts the least that passes for a node of the network.
func (w *world) member(cfg Config) *membership.Service {
	h, err := libp2p.New(append(cfg.Libp2p, libp2p.Identity(cfg.NodeKey), libp2p.ListenAddrs(cfg.Listen...),
		libp2p.Transport(quic.NewTransport), libp2p.ResourceManager(&network.NullResourceManager{}), libp2p.DisableMetrics())...)
	require.NoError(w.t, err)
	store, err := peerstore.Open(peerstore.Config{Network: w.network.Name, NodeKey: cfg.NodeKey})
	require.NoError(w.t, err)
	service, err := membership.New(h, store, membership.Config{})
	require.NoError(w.t, err)
	w.t.Cleanup(func() { require.NoError(w.t, errors.Join(service.Close(), store.Close(), h.Close())) })
	return service
}

func TestStrangersCrowdOutNoValidator(t *testing.T) {
	validators, strangers, room := 20, 300, DefaultMaxPeers
	if testing.Short() {
		validators, strangers, room = 4, 20, 8
	}
	simulate(t, validators, func(t *testing.T, w *world) {
		shared := simlink.Addr(0)
		configs := make([]Config, validators)
		for i := range configs {
			configs[i] = w.at(shared, 5000+i)
			configs[i].Signer, configs[i].MaxPeers, configs[i].NoDHT = w.keys[i], room, true
		}
		w.bootstrapFrom(configs[0])
		var nodes []*Node
		for _, cfg := range configs[:validators-1] {
			nodes = append(nodes, start(t, cfg))
		}
		awaitMesh(t, 5*time.Second, nodes...)
		entry := nodes[0]
		check := requireNoDown(t, entry)

		// All arrive at once, half of them from the validators' own address.
		var arrivals sync.WaitGroup
		for i := range strangers {
			cfg := w.at(shared, 6000+i)
			if i%2 == 0 {
				cfg = w.machine(1 + i)
			}
			stranger := w.member(cfg)
			arrivals.Go(func() {
				for range 10 {
					if _, err := stranger.Connect(t.Context(), entry.Addrs()[0]); err == nil {
						return
					}
					time.Sleep(6 * time.Second)
				}
			})
		}
		arrivals.Wait()
		time.Sleep(time.Second)
		require.Len(t, entry.Host().Network().Peers(), room+len(nodes)-1)
		require.NotZero(t, entry.limits.Stats().Evicted)

		// Nobody has heard of the last validator, and the crowded node is all that it knows.
		nodes = append(nodes, start(t, configs[validators-1]))
		awaitMesh(t, 2*time.Second, nodes...)
		time.Sleep(45 * time.Second)
		require.Less(t, len(entry.Host().Network().Peers()), room+len(nodes)-1, "idle strangers are trimmed")
		for _, n := range nodes[1:] {
			require.Less(t, vote(t, n, entry), 2*latency)
		}
		check()
	})
}

func TestTrustFollowsTheSet(t *testing.T) {
	simulate(t, 3, func(t *testing.T, w *world) {
		all := w.network.Validators
		w.network.Validators = all[:2]
		configs := []Config{w.validator(0), w.validator(1), w.validator(2)}
		w.bootstrapFrom(configs[0])
		n, leaving, coming := start(t, configs[0]), start(t, configs[1]), start(t, configs[2])
		trusted := func(other *Node) bool {
			return n.limits.Trusted(other.ID()) && n.Host().ConnManager().IsProtected(other.ID(), limits.TrustTag)
		}
		hosttest.Eventually(t, 2*time.Second, "the validator is trusted", func() bool { return trusted(leaving) })
		require.False(t, trusted(coming))

		require.NoError(t, n.SetValidators([]peerstore.Validator{all[0], all[2]}))
		hosttest.Eventually(t, 2*time.Second, "the new one is trusted", func() bool { return trusted(coming) })
		require.True(t, trusted(leaving))
		time.Sleep(peerstore.DefaultGrace + time.Second)
		require.False(t, n.limits.Trusted(leaving.ID()) || n.Host().ConnManager().IsProtected(leaving.ID(), limits.TrustTag))
	})
}

func TestIdleSocketsKeepNoValidatorOut(t *testing.T) {
	network, keys := newNetwork(t, 2)
	n := start(t, Config{Network: network, Signer: keys[0], Listen: addrs("/ip4/127.0.0.1/tcp/0")})
	// The other validator cannot be dialled, so it needs a place among n's handshakes.
	cfg := Config{Home: t.TempDir(), Network: network, Signer: keys[1], Listen: []multiaddr.Multiaddr{}, Bootstrap: n.Addrs()}
	other := start(t, cfg)
	awaitMesh(t, patience, n, other)
	hosttest.Eventually(t, patience, "its address is reserved", func() bool { return n.limits.Trusted(other.ID()) })
	require.NoError(t, other.Close())

	_, target, err := manet.DialArgs(n.Host().Addrs()[0])
	require.NoError(t, err)
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	for range 300 {
		conn, err := dialer.Dial("tcp", target)
		if errors.Is(err, syscall.EADDRNOTAVAIL) {
			t.Skip("this system has no second loopback address")
		}
		if err == nil { // a refusal may come before the dial returns
			defer func() { _ = conn.Close() }()
		}
	}
	hosttest.Eventually(t, patience, "the open places are full", func() bool { return n.limits.Stats().RefusedHandshakes >= 40 })
	refused := n.limits.Stats().RefusedHandshakes
	other = start(t, cfg)
	awaitMesh(t, patience, n, other)
	require.Equal(t, refused, n.limits.Stats().RefusedHandshakes)
}

func TestMisbehavingPeerCostsLittle(t *testing.T) {
	announce := func(size uint64) func(network.Stream) {
		return func(s network.Stream) { _, _ = s.Write(append(binary.AppendUvarint(nil, size), 0)) }
	}
	// Each opens more streams than a peer may have, and closes none.
	misdeeds := []struct {
		name string
		do   func(network.Stream)
	}{
		{"a terabyte frame", announce(1 << 40)},
		{"a 4 MiB frame", announce(4<<20 - 1)},
		{"a 1 MiB frame", announce(1<<20 - 1)},
		{"silence", func(s network.Stream) { _, _ = s.Write(nil) }},
		{"a slow frame", func(s network.Stream) {
			announce(100)(s)
			for range 3 {
				time.Sleep(150 * time.Millisecond)
				_, _ = s.Write([]byte{1})
			}
		}},
	}
	roles := []bool{false, true}
	if testing.Short() {
		roles = roles[:1]
	}
	for _, validator := range roles {
		t.Run("validator="+strconv.FormatBool(validator), func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, w *world) {
				configs := []Config{w.validator(0), w.validator(1), w.machine(2)}
				share := limits.StrangerStreams
				if validator {
					configs[2].Signer, share = w.keys[2], limits.TrustedStreams
				}
				configs[2].Libp2p = append(configs[2].Libp2p, libp2p.ResourceManager(&network.NullResourceManager{}))
				w.network.Logs = []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{idOf(t, configs[0])}}}
				w.bootstrapFrom(configs[0])
				n, honest, rogue := start(t, configs[0]), start(t, configs[1]), start(t, configs[2])
				awaitMesh(t, 2*time.Second, n, honest)
				time.Sleep(time.Second)
				check, before := requireNoDown(t, honest), hosttest.LiveHeap()

				protocols := n.Host().Mux().Protocols()
				require.GreaterOrEqual(t, len(protocols), 10)
				for i, id := range slices.DeleteFunc(protocols, func(id protocol.ID) bool { return !worthTrying(id) }) {
					share := share
					if strings.HasPrefix(string(id), "/foggara/log/") {
						share = limits.TrustedStreams
					}
					misdeeds := misdeeds
					if testing.Short() {
						misdeeds = misdeeds[i%len(misdeeds):][:1]
					}
					for _, misdeed := range misdeeds {
						require.NoError(t, rogue.Connect(t.Context(), n.Addrs()[0]))
						stop := flood(t.Context(), rogue, n, id, share+16, misdeed.do)
						for range 5 {
							require.Less(t, vote(t, honest, n), 2*latency, "%s on %s", misdeed.name, id)
							time.Sleep(100 * time.Millisecond)
						}
						require.Less(t, hosttest.LiveHeap()-before, int64(16<<20), "%s on %s", misdeed.name, id)
						held := 0
						for _, conn := range n.Host().Network().ConnsToPeer(rogue.ID()) {
							for _, s := range conn.GetStreams() {
								if s.Protocol() == id && s.Stat().Direction == network.DirInbound {
									held++
								}
							}
						}
						require.LessOrEqual(t, held, share)
						stop()
					}
				}
				check()
			})
		})
	}
}

func TestStrangerCannotParkDataOnTCP(t *testing.T) {
	n := start(t, Config{Network: &Network{Name: "test"}, Listen: addrs("/ip4/127.0.0.1/tcp/0")})
	rogue := start(t, Config{Join: n.Addrs()[0], Listen: []multiaddr.Multiaddr{}})
	require.NoError(t, rogue.Connect(t.Context(), n.Addrs()[0]))
	const streams, each = 16, 6 << 20
	read, totals := make(chan struct{}), make(chan int64, streams)
	n.Host().SetStreamHandler("/slow", func(s network.Stream) {
		<-read
		total, _ := io.Copy(io.Discard, s)
		totals <- total
		_ = s.Close()
	})
	var opened []network.Stream
	for range streams {
		s, err := rogue.Host().NewStream(t.Context(), n.ID(), "/slow")
		require.NoError(t, err)
		opened = append(opened, s)
	}
	var written atomic.Int64
	for _, s := range opened {
		go func() {
			piece := make([]byte, 64<<10)
			for range each / len(piece) {
				size, _ := s.Write(piece)
				written.Add(int64(size))
			}
			_ = s.CloseWrite()
		}()
	}
	// Only a pause shows that the writers are stuck. If the machine paused instead, less is written.
	for last := int64(0); last < limits.MaxUnread || last != written.Load(); time.Sleep(200 * time.Millisecond) {
		last = written.Load()
	}
	stuckAt := written.Load()
	close(read)
	for range streams {
		require.EqualValues(t, each, <-totals, "held back, and not lost")
	}
	require.Less(t, stuckAt, int64(streams*each*2/3), "the bound, and what the sockets and the sender's queue hold")
}

// worthTrying leaves out gossipsub's older versions, which share one handler.
func worthTrying(id protocol.ID) bool {
	return !strings.Contains(string(id), "sub/") || id == pubsub.GossipSubID_v12
}

// flood opens count streams at once and holds them until stop.
func flood(ctx context.Context, from, to *Node, id protocol.ID, count int, do func(network.Stream)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var streams sync.WaitGroup
	for range count {
		streams.Go(func() {
			if s, err := from.Host().NewStream(ctx, to.ID(), id); err == nil {
				do(s)
				<-ctx.Done()
				_ = s.Reset()
			}
		})
	}
	return func() {
		cancel()
		streams.Wait()
		time.Sleep(4 * latency)
	}
}

func TestAnnounceAndOptionsReplaceTheDefaults(t *testing.T) {
	cfg := Config{Network: &Network{Name: "test"}, Listen: loopback(), Announce: addrs("/dns4/node.test/tcp/4747")}
	n := start(t, cfg)
	require.Equal(t, addrs("/dns4/node.test/tcp/4747/p2p/"+n.ID().String()), n.Addrs())

	cfg.Libp2p = []libp2p.Option{
		libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"),
		libp2p.AddrsFactory(func(own []multiaddr.Multiaddr) []multiaddr.Multiaddr { return own }),
	}
	n = start(t, cfg)
	require.Regexp(t, `^\[/ip4/127.0.0.1/tcp/\d+/p2p/\w+\]$`, fmt.Sprint(n.Addrs()))
}

func TestDefaultPortIsSavedOrGivenUp(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		var ports []string
		for range 2 {
			cfg := w.machine(0)
			cfg.Home, cfg.Listen = t.TempDir(), nil
			cfg.Libp2p = append(cfg.Libp2p, libp2p.Transport(quic.NewTransport))
			n := start(t, cfg)
			listening := n.Host().Network().ListenAddresses()
			require.NoError(t, n.Close())
			require.Equal(t, listening, start(t, cfg).Host().Network().ListenAddresses())
			ports = append(ports, listening[0][1].Value())
		}
		require.Equal(t, "4747", ports[0])
		require.NotEqual(t, "4747", ports[1])
	})
}
