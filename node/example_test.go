package node_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

var loopback = []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/udp/0/quic-v1")}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// Two validators in memory. The second knows only the first one's address.
func Example() {
	ctx := context.Background()
	first, second := must(peerstore.GenerateKey(peerstore.Ed25519)), must(peerstore.GenerateKey(peerstore.Ed25519))
	network := &node.Network{Name: "demo", Validators: []peerstore.Validator{{Key: first.Key()}, {Key: second.Key()}}}

	a := must(node.New(ctx, node.Config{Network: network, Signer: first, Listen: loopback}))
	defer a.Close()
	b := must(node.New(ctx, node.Config{Join: a.Addrs()[0], Signer: second, Listen: loopback}))
	defer b.Close()

	if err := a.Broadcaster().WaitReachable(ctx, 1); err != nil {
		log.Fatal(err)
	}
	res := must(a.Broadcaster().BroadcastToValidators(ctx, broadcast.Message{Payload: []byte("vote")}, a.Broadcaster().Targets()))
	msg := must(b.Broadcaster().Receive(ctx))
	fmt.Println(res.Delivered, string(msg.Payload), msg.From == first.Key())
	// Output: 1 vote true
}

// A validator whose key stays on another machine: only the peer ID goes there,
// and only the binding comes back.
func ExampleInitHome() {
	dir := must(os.MkdirTemp("", "foggara"))
	defer os.RemoveAll(dir)
	key := must(peerstore.GenerateKey(peerstore.Ed25519))
	network := &node.Network{Name: "demo", Validators: []peerstore.Validator{{Key: key.Key()}}}

	home := must(node.InitHome(dir, node.InitOptions{Network: network, Listen: loopback}))
	binding := must(peerstore.Bind(key, network.Name, home.ID()))

	n := must(node.New(context.Background(), node.Config{Home: dir, Binding: binding}))
	defer n.Close()
	self := n.Identity().View().Self()
	fmt.Println(self.Key == key.Key(), self.Err)
	// Output: true <nil>
}
