package coded_test

import (
	"context"
	"fmt"
	"log"

	"github.com/foggara/foggara/testnet"
)

func Example() {
	ctx := context.Background()
	net, err := testnet.Start(ctx, testnet.Config{Validators: 4})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = net.Close() }()

	block := make([]byte, 1<<20)
	sent, err := net.Node("v0").Coded().Broadcast(ctx, block)
	if err != nil {
		log.Fatal(err)
	}
	msg, err := net.Node("v3").Coded().Receive(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(sent.Attempted, len(msg.Payload), msg.From == net.Member("v0").Key())
	// Output: 4 1048576 true
}
