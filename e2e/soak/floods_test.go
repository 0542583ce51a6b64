package soak

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/heads"
	"github.com/foggara/foggara/testnet"
)

// junk is the payload of every flood, which receivers throw away.
var junk = bytes.Repeat([]byte("junk"), 64)

var floodedProtocols = []protocol.ID{
	"/foggara/membership/1", "/foggara/statements/1", "/foggara/peering/1", "/foggara/lane/1", "/foggara/channel/1", "/foggara/coded/1",
	"/foggara/direct/request/1", "/foggara/heads/1", "/foggara/gossip/1", "/foggara/log/1", "/foggara/snapshot/1",
}

// flood takes the liar past a bound in each protocol in use. The soak sets those bounds low.
func (l *liars) flood(ctx context.Context, rng *rand.Rand, self *testnet.Member, n *node.Node) {
	l.note("%s floods", self.Name())
	l.did(withFloods)
	var wg sync.WaitGroup
	defer wg.Wait()
	id, victim := floodedProtocols[rng.IntN(len(floodedProtocols))], l.net.Members()[rng.IntN(2)]
	wg.Go(func() { floodStreams(ctx, n, victim, id) })
	if l.has(withHeads) {
		wg.Go(func() { l.floodOrigins(ctx, n) })
	}
	for i := 0; i < 40 && l.has(withRequests) && !self.Key().IsZero(); i++ {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, peeringLimit)
			defer cancel()
			_, _ = n.Direct().Request(ctx, victim.Key(), echoName, junk)
		})
	}
	// A flooder does not mind being refused.
	for round := 0; round < 10 && wait.Sleep(ctx, 100*time.Millisecond); round++ {
		for i := 0; i < 10 && l.has(withMessages); i++ {
			b := n.Broadcaster()
			_, _ = b.BroadcastToValidators(ctx, broadcast.Message{Lane: lanes[i%2], Payload: junk}, b.Targets())
		}
		if l.has(withCoded) {
			_, _ = n.Coded().Broadcast(ctx, junk)
		}
		if l.has(withPubsub) {
			_, _ = n.Gossip().Publish(ctx, pubsubTopic, junk)
		}
	}
}

// floodStreams opens more streams than most protocols allow one peer, and leaves them silent.
func floodStreams(ctx context.Context, n *node.Node, victim *testnet.Member, id protocol.ID) {
	onEachConn(ctx, n, func(ctx context.Context, conn network.Conn) {
		if conn.RemotePeer() != victim.ID() {
			return
		}
		var wg sync.WaitGroup
		for range 70 {
			wg.Go(func() { _, _ = streams.Open(ctx, conn, id, lieLimit, nil) })
		}
		wg.Wait()
		<-ctx.Done() // which resets them
	})
}

// floodOrigins announces junk under as many new keys as a topic holds origins.
func (l *liars) floodOrigins(ctx context.Context, n *node.Node) {
	var announcements [][]byte
	for range maxOrigins {
		key, _, err := crypto.GenerateEd25519Key(nil)
		a := heads.Announcement{Network: n.Network().Name, Topic: headsTopic, Timestamp: 1, Heads: [][]byte{junk}}
		l.check(a.Sign(must(key, err)), "flood")
		announcements = append(announcements, must(a.MarshalBinary()))
	}
	publishUnchecked(ctx, n, n.ID(), gossipTopicOfHeads(n), announcements...)
}
