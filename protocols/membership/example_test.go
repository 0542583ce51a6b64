package membership_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership"
)

// A new node joins by one address of a member.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	newHost := func() host.Host {
		h, err := libp2p.New(libp2p.Transport(tcp.NewTCPTransport), libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
		check(err)
		return h
	}
	// A real node's description is its network.toml. Here it is only the name.
	start := func(h host.Host, description []byte) (*membership.Service, func()) {
		store, err := peerstore.Open(peerstore.Config{Network: string(description), NodeKey: h.Peerstore().PrivKey(h.ID())})
		check(err)
		service, err := membership.New(h, store, membership.Config{Description: description})
		check(err)
		return service, func() { service.Close(); store.Close(); h.Close() }
	}
	seed, joiner := newHost(), newHost()
	_, stop := start(seed, []byte("demo"))
	defer stop()
	addrs, err := peer.AddrInfoToP2pAddrs(host.InfoFromHost(seed))
	check(err)

	description, err := membership.Fetch(context.Background(), joiner, addrs[0])
	check(err)
	service, stop := start(joiner, description)
	defer stop()
	id, err := service.Connect(context.Background(), addrs[0])
	check(err)
	fmt.Printf("joined %s: %v\n", description, service.IsMember(id))
	// Output: joined demo: true
}
