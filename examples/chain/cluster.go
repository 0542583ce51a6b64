package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

const (
	// latency is the one-way delay between any two nodes.
	latency = 20 * time.Millisecond
	// patience bounds each wait of a cluster.
	patience = 2 * time.Minute
)

// cluster is the validators v0 to v3 and the followers f0 and f1, in one process.
type cluster struct {
	*testnet.Net
	writers []peer.ID
	// failed holds the first error of any node's engine.
	failed chan error
}

// startCluster starts the nodes, with their homes in dir, but no engine.
func startCluster(ctx context.Context, dir string) (*cluster, error) {
	net, err := testnet.Start(ctx, testnet.Config{
		Validators: 4, Followers: 2, Dir: dir,
		Link: testnet.Link{Latency: latency},
	})
	if err != nil {
		return nil, err
	}
	c := &cluster{Net: net, failed: make(chan error, 1)}
	for _, m := range net.Members()[:4] {
		c.writers = append(c.writers, m.ID())
	}
	return c, nil
}

// engine is one node's whole application. The testnet runs it at each start.
func (c *cluster) engine(ctx context.Context, m *testnet.Member, n *node.Node) {
	blocks, err := openLedger(n, c.writers)
	if err == nil && m.Signer() != nil {
		err = validate(ctx, n, blocks, m.Signer(), filepath.Join(m.Home(), "simplex.wal"))
	}
	if err != nil && ctx.Err() == nil {
		select {
		case c.failed <- fmt.Errorf("%s: %w", m.Name(), err):
		default:
		}
	}
}

// ledger returns a node's blocks, or nil while it is down.
func (c *cluster) ledger(name string) *ledger {
	if n := c.Node(name); n != nil {
		if blocks, err := n.Logs().Log(logName); err == nil {
			return &ledger{blocks, n.Network().Validators}
		}
	}
	return nil
}

// heights lists how many blocks each node holds.
func (c *cluster) heights() string {
	var all []string
	for _, m := range c.Members() {
		height := "down"
		if l := c.ledger(m.Name()); l != nil {
			height = fmt.Sprint(l.NumBlocks())
		}
		all = append(all, m.Name()+"="+height)
	}
	return strings.Join(all, " ")
}

// span returns the lowest and the highest height of the running nodes.
func (c *cluster) span() (low, high uint64) {
	var heights []uint64
	for _, m := range c.Members() {
		if l := c.ledger(m.Name()); l != nil {
			heights = append(heights, l.NumBlocks())
		} else if m.Node() != nil {
			heights = append(heights, 0)
		}
	}
	return slices.Min(heights), slices.Max(heights)
}

// advance waits until every running node holds n more blocks than any does now.
func (c *cluster) advance(ctx context.Context, n uint64) error {
	_, start := c.span()
	return c.until(ctx, func() bool {
		low, _ := c.span()
		return low >= start+n
	})
}

func (c *cluster) until(ctx context.Context, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done() {
		select {
		case <-time.After(50 * time.Millisecond):
		case err := <-c.failed:
			return err
		case <-ctx.Done():
			return fmt.Errorf("stopped waiting at %s: %w", c.heights(), ctx.Err())
		}
	}
	return nil
}

// agree compares the running nodes' blocks, and returns how many they all hold.
func (c *cluster) agree() (uint64, error) {
	low, _ := c.span()
	for seq := range low {
		want, _, err := c.ledger("f0").Retrieve(seq)
		if err != nil {
			return 0, err
		}
		for _, m := range c.Members() {
			if l := c.ledger(m.Name()); l != nil {
				got, _, err := l.Retrieve(seq)
				if err != nil {
					return 0, err
				}
				if got.BlockHeader() != want.BlockHeader() {
					return 0, fmt.Errorf("%s and f0 differ at block %d", m.Name(), seq+1)
				}
			}
		}
	}
	return low, nil
}

// split leaves two validators and a follower on each side, and waits for d.
func (c *cluster) split(ctx context.Context, d time.Duration) error {
	if err := c.Partition([]string{"v0", "v1", "f0"}); err != nil {
		return err
	}
	start := time.Now()
	return c.until(ctx, func() bool { return time.Since(start) >= d })
}
