package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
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
// A third follower, f2, waits for joinLate.
type cluster struct {
	*testnet.Net
	writers []peer.ID
	// failed holds the first error of any node's engine.
	failed chan error
}

// startCluster starts the nodes, with their homes in dir, but no engine.
func startCluster(ctx context.Context, dir string) (*cluster, error) {
	net, err := testnet.New(testnet.Config{
		Validators: 4, Followers: 3, Dir: dir,
		Link: testnet.Link{Latency: latency},
	})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(net.Start(ctx, testnet.Names(4, 2)...), net.Wait(ctx)); err != nil {
		return nil, errors.Join(err, net.Close())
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
	for _, m := range c.Members()[:6] {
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

// joinLate has v0 publish its state and every node prune the blocks before that.
// Then it starts f2, which must arrive at v0's state all the same.
func (c *cluster) joinLate(ctx context.Context) (snapshot, height uint64, err error) {
	v0, want := c.ledger("v0"), state{}
	snapshot = v0.NumBlocks()
	if err := errors.Join(v0.execute(ctx, want, 0, snapshot), v0.publish(ctx, want, snapshot), c.advance(ctx, 3)); err != nil {
		return 0, 0, err
	}
	err = c.until(ctx, func() bool { // a slot holds until its follower has acked
		return !slices.ContainsFunc(testnet.Names(4, 2), func(name string) bool {
			result, err := c.ledger(name).log.Prune(ctx, snapshot)
			return err != nil || result.HeldBy != ""
		})
	})
	if err := errors.Join(err, c.Start(ctx, "f2"), c.advance(ctx, 1)); err != nil {
		return 0, 0, err
	}
	f2 := c.ledger("f2")
	got, from, err := f2.restore(ctx)
	if err != nil {
		return 0, 0, err
	}
	height = f2.NumBlocks()
	if err := errors.Join(f2.execute(ctx, got, from, height), v0.execute(ctx, want, snapshot, height)); err != nil {
		return 0, 0, err
	}
	if missed := f2.log.Status().Missed; missed == 0 || !maps.Equal(got, want) {
		return 0, 0, fmt.Errorf("f2 began after block %d and has the state %v, and v0 has %v", missed, got, want)
	}
	return from, height, nil
}
