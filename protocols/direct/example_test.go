package direct_test

import (
	"context"
	"fmt"
	"io"
	"log"

	"github.com/foggara/foggara/protocols/direct"
	"github.com/foggara/foggara/testnet"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// One validator asks another for a block, and then for a snapshot as a stream.
func Example() {
	ctx := context.Background()
	network := must(testnet.Start(ctx, testnet.Config{Validators: 2}))
	defer network.Close()
	client, server := network.Members()[0], network.Members()[1]

	err := server.Node().Direct().Handle("block", func(_ context.Context, r direct.Request) ([]byte, error) {
		return fmt.Appendf(nil, "block %s", r.Payload), nil
	})
	listener := must(server.Node().Direct().Listen("snapshot"))
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		fmt.Fprint(conn, "a snapshot for a validator: ", conn.(*direct.Conn).Key() == client.Key())
	}()

	fmt.Println(string(must(client.Node().Direct().Request(ctx, server.Key(), "block", []byte("7")))), err)
	conn := must(client.Node().Direct().Dial(ctx, server.Key(), "snapshot"))
	defer conn.Close()
	fmt.Println(string(must(io.ReadAll(conn))))
	// Output:
	// block 7 <nil>
	// a snapshot for a validator: true
}
