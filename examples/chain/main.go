// Command chain runs the Simplex BFT engine on four Foggara validators and two
// followers, and takes them through a crash and a partition. A third follower then
// starts from a snapshot.
//
//	go -C examples/chain run .
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "chain:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "chain")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c, err := startCluster(ctx, dir)
	if err != nil {
		return err
	}
	defer c.Close()
	c.Go(c.engine)

	for _, step := range []struct {
		story string
		act   func() error
		// blocks is how many new blocks must then reach every running node.
		blocks uint64
	}{
		{"Validators v0 to v3 agree on blocks. Followers f0 and f1 check each block's certificate.",
			func() error { return nil }, 4},
		{"v3 crashes. The other three are still a quorum, and skip its turns.",
			func() error { return c.Crash("v3") }, 4},
		{"v3 restarts from its disk, and fetches the blocks that it missed.",
			func() error { return c.Restart(ctx, "v3") }, 4},
		{"The network splits in half for 10 s. Neither half is a quorum, so the chain waits.",
			func() error { return c.split(ctx, 10*time.Second) }, 0},
		{"The network heals, and the chain goes on.",
			func() error { c.Heal(); return nil }, 4},
	} {
		fmt.Fprintln(out, step.story)
		if err := step.act(); err != nil {
			return err
		}
		if step.blocks > 0 {
			if err := c.advance(ctx, step.blocks); err != nil {
				return err
			}
		}
		newest, err := describeNewest(c.ledger("f0"))
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "  blocks held:  %s\n  newest on f0: %s\n\n", c.heights(), newest)
	}

	agreed, err := c.agree()
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "All six nodes hold the same %d blocks.\n\n", agreed)

	fmt.Fprintln(out, "v0 publishes its state, every node prunes, and f2 joins.")
	snapshot, height, err := c.joinLate(ctx)
	if err == nil {
		fmt.Fprintf(out, "  f2 starts from the snapshot at block %d, and has v0's state at block %d.\n", snapshot, height)
	}
	return err
}

func describeNewest(l *ledger) (string, error) {
	height := l.NumBlocks()
	b, finalization, err := l.Retrieve(height - 1)
	if err != nil {
		return "", err
	}
	var signers []string
	for _, id := range finalization.QC.Signers() {
		v, _ := l.committee.find(id) // The ledger has verified the certificate.
		signers = append(signers, v.Name)
	}
	slices.Sort(signers)
	return fmt.Sprintf("block %d, %q, signed by %s", height, b.(*block).text(), strings.Join(signers, " ")), nil
}
