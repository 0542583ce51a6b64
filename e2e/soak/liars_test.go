package soak

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pubsubpb "github.com/libp2p/go-libp2p-pubsub/pb"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/heads"
	"github.com/foggara/foggara/testnet"
)

// liars drop, corrupt or delay all that they relay, forge others' heads, and seal
// false records in the shared log. Their own messages are honest, since nothing
// is promised about the content of those.
type liars struct {
	names     []string
	tamperers map[string]*tamper.Tamperer

	mu     sync.Mutex
	honest bool // they have stopped
}

// pickLiars takes up to a third of the nodes, and leaves the first two, which write the logs.
// The first liar is the shared log's third writer.
func pickLiars(rng *rand.Rand, names []string) *liars {
	l := &liars{names: slices.Clone(names[2:]), tamperers: map[string]*tamper.Tamperer{}}
	l.names[1] = l.names[1+rng.IntN(len(l.names)-1)]
	l.names = l.names[:min(rng.IntN(len(names)/3+2), len(names)/3)]
	for _, name := range l.names {
		l.tamperers[name] = tamper.New()
	}
	return l
}

func (l *liars) has(name string) bool { return l.tamperers[name] != nil }

// start has each liar change its lie now and then, until stop.
func (l *liars) start(s *soak) {
	lies := []tamper.Fault{{Drop: true}, {Corrupt: true}, {Delay: 2 * time.Second}, {}}
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		for rng := s.rand("lies " + self.Name()); l.has(self.Name()); {
			lie := lies[rng.IntN(len(lies))]
			if !l.set(self.Name(), lie) {
				return
			}
			s.note("%s lies: %+v", self.Name(), lie)
			forgeHeads(s, n, s.net.Members()[rng.IntN(2)])
			if !wait.Sleep(ctx, between(rng, 5*time.Second, 40*time.Second)) {
				return
			}
		}
	})
}

func (l *liars) set(name string, lie tamper.Fault) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.honest {
		l.tamperers[name].Set(lie)
	}
	return !l.honest
}

func (l *liars) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.honest = true
	for _, t := range l.tamperers {
		t.Set(tamper.Fault{})
	}
}

func (l *liars) close() {
	for _, t := range l.tamperers {
		t.Close()
	}
}

// forgeHeads gossips the latest possible announcement of a victim, under the liar's own signature.
func forgeHeads(s *soak, n *node.Node, victim *testnet.Member) {
	forged := heads.Announcement{Network: n.Network().Name, Topic: headsTopic, Timestamp: 1 << 62, Heads: [][]byte{[]byte("forged")}}
	s.check(forged.Sign(n.Host().Peerstore().PrivKey(n.ID())), "forge")
	forged.Origin = victim.ID()
	data, err := forged.MarshalBinary()
	if s.check(err, "forge") {
		publishUnchecked(n, "/foggara/heads/1/"+forged.Network+"/"+headsTopic, data)
	}
}

// publishUnchecked writes a gossipsub message to every peer. The liar's own
// router would refuse it, as an honest one must.
func publishUnchecked(n *node.Node, topic string, data []byte) {
	message := &pubsubpb.Message{From: []byte(n.ID()), Data: data, Seqno: make([]byte, 8), Topic: &topic}
	signed, _ := proto.Marshal(message)
	message.Signature, _ = n.Host().Peerstore().PrivKey(n.ID()).Sign(append([]byte(pubsub.SignPrefix), signed...))
	for _, conn := range n.Host().Network().Conns() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		if stream, err := streams.Open(ctx, conn, pubsub.GossipSubID_v12, time.Second, &pubsubpb.RPC{Publish: []*pubsubpb.Message{message}}); err == nil {
			_ = stream.CloseWrite()
			<-ctx.Done()
		}
		cancel()
	}
}
