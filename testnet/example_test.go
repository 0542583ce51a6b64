package testnet_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

// In a test, wrap the same lines in synctest.Test, and the waits take no time.
func Example() {
	ctx := context.Background()
	net, err := testnet.Start(ctx, testnet.Config{Validators: 3, Link: testnet.Link{Latency: 10 * time.Millisecond}})
	if err != nil {
		log.Fatal(err)
	}
	defer net.Close()

	if err := net.Crash("v2"); err != nil {
		log.Fatal(err)
	}
	v0 := net.Node("v0").Broadcaster()
	if _, err := v0.BroadcastToValidators(ctx, broadcast.Message{Payload: []byte("vote")}, v0.Targets()); err != nil {
		log.Fatal(err)
	}
	got, err := net.Node("v1").Broadcaster().Receive(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(got.Payload), got.From == net.Member("v0").Key())
	// Output: vote true
}
