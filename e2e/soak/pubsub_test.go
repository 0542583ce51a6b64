package soak

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

const pubsubTopic = "soak"

// startPubsub makes every node publish, and checks the author of all that arrives. Delivery is not promised.
func startPubsub(s *soak) {
	var count atomic.Uint64
	var authors sync.Map // by payload
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		sub, err := n.Gossip().Subscribe(pubsubTopic)
		if !s.check(err, self.Name()+" subscribes") {
			return
		}
		defer sub.Close()
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			for m, err := sub.Next(ctx); err == nil; m, err = sub.Next(ctx) {
				from := s.nameOfPeer(m.From)
				if author, _ := authors.Load(string(m.Payload)); author != from && (!s.lies(from) || !bytes.Equal(m.Payload, junk)) {
					s.violate("%s hears %.12q from %s, who did not publish it", self.Name(), m.Payload, from)
				} else if from != self.Name() {
					s.did(withPubsub)
				}
			}
		})
		for rng := s.rand("pubsub " + self.Name()); wait.Sleep(ctx, between(rng, 0, 15*time.Second)) && s.busy.Err() == nil; {
			data := payload(count.Add(1))
			authors.Store(string(data), self.Name())
			if _, err := n.Gossip().Publish(ctx, pubsubTopic, data); ctx.Err() == nil {
				s.check(err, self.Name()+" publishes")
			}
		}
	})
}
