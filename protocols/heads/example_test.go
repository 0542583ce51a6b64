package heads_test

import (
	"context"
	"fmt"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/heads"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A node that connects after an announcement still learns it.
func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	var hosts [2]host.Host
	var topics [2]*heads.Topic
	for i := range hosts {
		hosts[i] = must(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
		defer hosts[i].Close()
		pubsub := must(heads.NewPubSub(ctx, hosts[i]))
		service := must(heads.New(hosts[i], pubsub, heads.ServiceConfig{Network: "demo"}))
		defer service.Close()
		topics[i] = must(service.Join("blocks"))
	}

	if err := topics[0].Announce([]byte("block 7")); err != nil {
		panic(err)
	}
	if err := hosts[1].Connect(ctx, peer.AddrInfo{ID: hosts[0].ID(), Addrs: hosts[0].Addrs()}); err != nil {
		panic(err)
	}

	watcher := topics[1].Watch()
	defer watcher.Close()
	heard := must(watcher.Next(ctx))
	fmt.Printf("%s, from the first node: %t\n", heard.Heads, heard.Origin == hosts[0].ID())
	// Output: [block 7], from the first node: true
}

// The state machine does no I/O: its caller carries the Send events.
func ExampleBroadcaster() {
	a := heads.NewBroadcaster("a", heads.Config{})
	b := heads.NewBroadcaster("b", heads.Config{})
	a.AddPeer(b.ID())

	must(a.Broadcast([][]byte{[]byte("tip")}))
	for _, send := range a.DrainEvents() {
		fmt.Println("news:", b.Receive(a.ID(), send.Announcement))
		fmt.Println("news again:", b.Receive(a.ID(), send.Announcement))
	}
	// Output:
	// news: true
	// news again: false
}
