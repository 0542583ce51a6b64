// Command dag shows replicas of a Merkle DAG converging. Each hears the others'
// heads, and fetches what it lacks from their holders over a protocol of its own.
//
//	go run ./examples/dag
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/node"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	var followers sync.WaitGroup
	var nodes []*node.Node
	defer func() {
		cancel()
		followers.Wait()
		for _, n := range nodes {
			_ = n.Close()
		}
	}()

	// Three replicas each write two blocks before they have met.
	var replicas []*replica
	for i := range 3 {
		n, err := node.New(ctx, node.Config{
			Network: &node.Network{Name: "dag-example"},
			Listen:  []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/0")},
		})
		if err != nil {
			return err
		}
		nodes = append(nodes, n)
		r, err := newReplica(n.Host(), n.Heads())
		if err != nil {
			return err
		}
		replicas = append(replicas, r)
		followers.Go(func() { r.follow(ctx) })
		for j := range 2 {
			if err := r.write(fmt.Sprintf("entry %d of replica %d", j, i)); err != nil {
				return err
			}
		}
	}

	for i := 1; i < len(nodes); i++ {
		if err := nodes[i].Connect(ctx, nodes[i-1].Addrs()[0]); err != nil {
			return err
		}
	}
	if err := converge(ctx, out, "connected", replicas); err != nil {
		return err
	}
	if err := replicas[0].write("merge"); err != nil {
		return err
	}
	return converge(ctx, out, "merged", replicas)
}

// converge waits until all replicas have the same heads, and so the same DAG.
func converge(ctx context.Context, out io.Writer, step string, replicas []*replica) error {
	for {
		size, tips := replicas[0].state()
		differs := func(r *replica) bool {
			_, theirs := r.state()
			return !slices.Equal(theirs, tips)
		}
		if !slices.ContainsFunc(replicas, differs) {
			_, err := fmt.Fprintf(out, "%s: replicas=%d blocks=%d heads=%d\n", step, len(replicas), size, len(tips))
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the replicas did not converge: %w", ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}
