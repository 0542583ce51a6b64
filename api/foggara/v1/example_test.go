package foggarav1_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"connectrpc.com/connect"
	"github.com/multiformats/go-multiaddr"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
	"github.com/foggara/foggara/node"
)

// A client appends to a log through a node's control socket.
func Example() {
	ctx := context.Background()
	home, err := os.MkdirTemp("", "home")
	check(err)
	defer os.RemoveAll(home)

	// This stands in for "foggara run".
	daemon, err := node.New(ctx, node.Config{
		Home: home, Control: true, Network: &node.Network{Name: "demo"}, Listen: []multiaddr.Multiaddr{},
	})
	check(err)
	defer daemon.Close()

	transport := &http.Transport{
		Protocols: new(http.Protocols),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(home, "control.sock"))
		},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	logs := foggarav1connect.NewLogServiceClient(&http.Client{Transport: transport}, "http://foggara")

	_, err = logs.Create(ctx, connect.NewRequest(&foggarav1.LogCreateRequest{Name: "blocks"}))
	check(err)
	res, err := logs.Append(ctx, connect.NewRequest(&foggarav1.LogAppendRequest{
		Name:    "blocks",
		Records: []*foggarav1.LogRecord{{Payload: []byte("first")}, {Payload: []byte("second")}},
	}))
	check(err)
	fmt.Println(res.Msg.Bookmark)
	// Output: 1:2
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
