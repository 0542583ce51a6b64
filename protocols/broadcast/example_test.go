package broadcast_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Two validators on hosts of their own. Package node does all of this setup.
func Example() {
	ctx := context.Background()
	signers := []peerstore.Signer{must(peerstore.GenerateKey(peerstore.Ed25519)), must(peerstore.GenerateKey(peerstore.Ed25519))}
	set := []peerstore.Validator{{Key: signers[0].Key()}, {Key: signers[1].Key()}}

	var stores []*peerstore.Store
	var services []*broadcast.Service
	for _, signer := range signers {
		h := must(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
		defer h.Close()
		store := must(peerstore.Open(peerstore.Config{Network: "demo", NodeKey: h.Peerstore().PrivKey(h.ID()), Validators: set}))
		defer store.Close()
		check(store.SetBinding(must(peerstore.Bind(signer, "demo", h.ID()))))
		store.SetAddrs(h.Addrs())
		service := must(broadcast.New(h, store, broadcast.Config{}))
		defer service.Close()
		stores, services = append(stores, store), append(services, service)
	}
	// In a real network, package membership spreads the cards.
	_, _, err := stores[0].AddCard(stores[1].OwnCard())
	check(err)

	check(services[0].WaitReachable(ctx, 1))
	result := must(services[0].BroadcastToValidators(ctx, broadcast.Message{Payload: []byte("vote")}, services[0].Targets()))
	got := must(services[1].Receive(ctx))
	fmt.Println(result.Delivered, string(got.Payload), got.From == signers[0].Key())

	// A message on a channel waits until its target has opened that too.
	cfg := broadcast.ChannelConfig{Name: "blocks", Lane: broadcast.Bulk}
	check(must(services[0].OpenChannel(cfg)).SendWait(ctx, signers[1].Key(), []byte("block")))
	listener := must(services[1].Listen(must(services[1].OpenChannel(cfg))))
	fmt.Println(must(listener.Next(ctx)).Event.Kind, string(must(listener.Next(ctx)).Payload))
	// Output:
	// 1 vote true
	// up block
}
