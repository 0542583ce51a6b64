package soak

import (
	"context"
	"crypto/sha256"
	"math/rand/v2"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/heads"
	"github.com/foggara/foggara/testnet"
)

// forge speaks in the name of v0 or v1, in each protocol that names an author.
func (l *liars) forge(ctx context.Context, rng *rand.Rand, self *testnet.Member, n *node.Node) {
	victim := l.net.Members()[rng.IntN(2)]
	l.note("%s forges as %s", self.Name(), victim.Name())
	l.did(withForgeries)
	if l.has(withHeads) {
		forged := heads.Announcement{Network: n.Network().Name, Topic: headsTopic, Timestamp: 1 << 62, Heads: [][]byte{[]byte("forged")}}
		l.check(forged.Sign(n.Host().Peerstore().PrivKey(n.ID())), "forge")
		forged.Origin = victim.ID()
		publishUnchecked(ctx, n, n.ID(), gossipTopicOfHeads(n), must(forged.MarshalBinary()))
	}
	if l.has(withPubsub) {
		publishUnchecked(ctx, n, victim.ID(), pubsubTopic, []byte("forged"))
	}
	if l.has(withCoded) && !self.Key().IsZero() {
		forgeProposals(ctx, self, n, victim)
	}
	forgeBinding(ctx, n, victim, rng.IntN(2) == 0)
	l.replayCard(ctx, n, victim)
}

// forgeBinding offers a revocation of the victim's key, or a move to the liar, that the liar has signed.
func forgeBinding(ctx context.Context, n *node.Node, victim *testnet.Member, revoke bool) {
	binding := peerstore.Binding{Network: n.Network().Name, Validator: victim.Key(), Peer: n.ID(), Serial: 1 << 62}
	if revoke {
		binding.Peer = ""
	}
	binding.Signature = signAsNode(n, binding.SignedBytes())
	id := sha256.Sum256(binding.SignedBytes())
	onEachConn(ctx, n, func(ctx context.Context, conn network.Conn) {
		_ = streams.Call(ctx, conn, "/foggara/statements/1", lieLimit, wire("membership.v1.Offer", fields{"ids": id[:16]}), func(s *streams.Stream) error {
			if err := frame.Read(s, wire("membership.v1.Want", fields{}), 1<<10); err != nil {
				return err
			}
			return frame.Write(s, wire("membership.v1.Delivery", fields{"statements": [][]byte{must(binding.MarshalBinary())}}))
		})
	})
}

// replayCard asks for peerings with the victim's true card.
func (l *liars) replayCard(ctx context.Context, n *node.Node, victim *testnet.Member) {
	running := victim.Node()
	if running == nil {
		return
	}
	hello := wire("broadcast.v1.Hello", fields{
		"network": n.Network().Name, "versions": []int{1}, "card": running.Identity().OwnCard(),
		"instance": 1, "peering": 1, "max_message_bytes": broadcast.MaxMessageSize,
	})
	onEachConn(ctx, n, func(ctx context.Context, conn network.Conn) {
		_ = streams.Call(ctx, conn, "/foggara/peering/1", lieLimit, hello, func(s *streams.Stream) error {
			answer := wire("broadcast.v1.Hello", fields{}).ProtoReflect()
			err := frame.Read(s, answer.Interface(), 32<<10)
			if other := l.nameOfPeer(conn.RemotePeer()); err == nil && !l.lies(other) && !l.misstates(l.nameOfPeer(n.ID())) &&
				!answer.Has(answer.Descriptor().Fields().ByName("refusal")) {
				l.violate("%s accepts the card of %s from another peer", other, victim.Name())
			}
			return err
		})
	})
}
