package cascade_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/cascade"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func newHost() host.Host {
	return must(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
}

// A writer appends, and a follower reads those writes.
func Example() {
	ctx := context.Background()
	a, b := newHost(), newHost()
	defer a.Close()
	defer b.Close()

	// Without a Dir the logs stay in memory. A node also passes its heads.Service.
	writer := must(cascade.New(a, nil, cascade.Config{Network: "demo"}))
	defer writer.Close()
	follower := must(cascade.New(b, nil, cascade.Config{Network: "demo"}))
	defer follower.Close()

	blocks := cascade.LogConfig{Name: "blocks", Writers: []peer.ID{a.ID()}}
	source := must(writer.Open(blocks))
	blocks.From = must(peer.AddrInfoToP2pAddrs(host.InfoFromHost(a)))[0]
	replica := must(follower.Open(blocks))

	bookmark := must(source.Append(ctx, []byte("genesis"), []byte("block 1")))
	if err := replica.Wait(ctx, bookmark); err != nil {
		log.Fatal(err)
	}
	for record, err := range replica.Read(ctx, 0) {
		fmt.Printf("%d %s\n", record.LSN, must(record.Payload, err))
	}
	fmt.Println("bookmark", bookmark)
	// Output:
	// 1 genesis
	// 2 block 1
	// bookmark 1:2
}

// The slowest follower decides what a relay confirms to its own feeder.
func ExampleRelay() {
	relay := cascade.NewRelay("relay")
	relay.RecordApplied(500)
	relay.Register("leaf", 120)
	fmt.Println(relay.UpstreamConfirmed())
	relay.RecordAck("leaf", 500)
	fmt.Println(relay.UpstreamConfirmed())
	// Output:
	// 120
	// 500
}
