package gossip_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"

	"github.com/foggara/foggara/protocols/gossip"
)

// A node has the service already, as Node.Gossip.
func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	h, err := libp2p.New(libp2p.NoListenAddrs)
	if err != nil {
		log.Panic(err)
	}
	defer h.Close()
	service, err := gossip.New(h, gossip.Config{}, func(opts ...pubsub.Option) (*pubsub.PubSub, error) {
		return pubsub.NewGossipSub(ctx, h, opts...)
	})
	if err != nil {
		log.Panic(err)
	}
	defer service.Close()

	sub, err := service.Subscribe("transactions")
	if err != nil {
		log.Panic(err)
	}
	defer sub.Close()
	if _, err := service.Publish(ctx, "transactions", []byte("pay 5")); err != nil {
		log.Panic(err)
	}
	m, err := sub.Next(ctx)
	fmt.Println(string(m.Payload), err)
	// Output: pay 5 <nil>
}
