package cascade

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

// Whatever happens to a tree, it ends with one history, no stale slot, and no
// bookmark that is served with another record.
func TestRandomFaultsEndInOneHistory(t *testing.T) {
	seeds := uint64(2)
	if testing.Short() {
		seeds = 1
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) { chaos(t, c, rand.New(rand.NewPCG(seed, 7))) })
		})
	}
}

func chaos(t *testing.T, c *cluster, rng *rand.Rand) {
	ctx := t.Context()
	for range 6 {
		c.add(seats(2))
	}
	introduce := func() {
		for _, a := range c.nodes {
			for _, b := range c.nodes {
				if a != b {
					_ = a.host.Connect(ctx, *host.InfoFromHost(b.host)) // it may be cut off
				}
			}
		}
	}
	introduce()
	writers := c.nodes[:3]
	for _, n := range c.nodes {
		n.open(LogConfig{Writers: ids(writers...)})
	}

	acked := map[Bookmark]string{}
	for step := range 40 {
		for _, w := range writers {
			record := fmt.Sprint(w.id, step)
			if b, err := w.Append(ctx, []byte(record)); err == nil {
				require.NotContains(t, acked, b, "a bookmark was given out twice")
				acked[b] = record
			}
		}
		switch n := c.nodes[rng.IntN(len(c.nodes))]; rng.IntN(8) {
		case 0:
			n.crash()
			n.start()
			for _, other := range c.nodes {
				n.host.Peerstore().AddAddrs(other.id, other.host.Addrs(), time.Hour)
			}
		case 1:
			c.net.Isolate(n.ip)
		case 2:
			c.net.Heal()
		case 3:
			_, _ = n.Promote(ctx) // it may be diverged, or no writer
		case 4:
			_, _ = n.Prune(ctx, rng.Uint64N(n.Status().Applied/2+1))
		default:
			n.resync()
		}
		time.Sleep(time.Duration(rng.IntN(2000)) * time.Millisecond)
	}

	c.net.Heal()
	introduce()
	last := slices.MaxFunc(writers, func(a, b *node) int { return int(a.view().writeTerm) - int(b.view().writeTerm) })
	end, err := last.Append(ctx, []byte("end"))
	require.NoError(t, err)
	acked[end] = "end"
	defer func() {
		for _, n := range c.nodes {
			if t.Failed() {
				t.Logf("%s: %+v", n.id, n.Status())
			}
		}
	}()
	hosttest.Eventually(t, soon, "one history", func() bool {
		for _, n := range c.nodes {
			n.resync()
		}
		return !slices.ContainsFunc(c.nodes, func(n *node) bool {
			st := n.Status()
			return st.State != StateOK || st.Digest != last.Status().Digest || st.Confirmed != end.LSN
		})
	})
	for _, n := range c.nodes {
		records, err := readAll(ctx, n.Log, 0)
		require.NoError(t, err)
		for _, r := range records {
			require.Equal(t, acked[Bookmark{r.Term, r.LSN}], string(r.Payload))
			for b := range acked {
				if b.LSN == r.LSN {
					require.Equal(t, b.Term == r.Term, n.Wait(ctx, b) == nil, "bookmark %s", b)
				}
			}
		}
	}
}
