package gossip

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

// On any connected graph, with slow messages, all relay a topic while some node
// uses it, and none does a while after the last has stopped.
func TestALeaseReachesAllAndEndsEvenInCycles(t *testing.T) {
	type link struct {
		from, to int
		told     uint64
	}
	for seed := range uint64(30) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(0, 0)
		nodes := make([]leases, 2+random.IntN(12))
		var links []*link
		for i := 1; i < len(nodes); i++ {
			for _, j := range []int{i - 1, random.IntN(i)}[:1+random.IntN(2)] {
				links = append(links, &link{from: i, to: j}, &link{from: j, to: i})
			}
		}
		round := func(user int) (relaying int) {
			if user >= 0 {
				_, err := nodes[user].use("t", now)
				require.NoError(t, err)
			}
			sent := now
			now = now.Add(time.Duration(1+random.IntN(10)) * time.Second)
			for _, l := range links {
				for topic, left := range nodes[l.from].news(peer.ID(fmt.Sprint(l.to)), l.told, sent) {
					nodes[l.to].hear(peer.ID(fmt.Sprint(l.from)), topic, left, now)
				}
				l.told = nodes[l.from].version
			}
			for i := range nodes {
				relaying += len(nodes[i].expire(now))
			}
			return relaying
		}
		for i := range 500 {
			if relaying := round(random.IntN(min(3, len(nodes)))); i > len(nodes) {
				require.Equal(t, len(nodes), relaying, "seed %d", seed)
			}
		}
		for end := now.Add(leaseTime + time.Duration(len(nodes))*minExtension); now.Before(end); {
			round(-1)
		}
		require.Zero(t, round(-1), "seed %d", seed)
	}
}

func TestOthersCannotFillTheTableOrHoldItForLong(t *testing.T) {
	var l leases
	now := time.Unix(0, 0)
	for i := range 1000 {
		l.hear("peer", fmt.Sprint("theirs", i), 24*time.Hour, now)
	}
	require.Len(t, l.topics, maxHeard)
	for i := range maxTopics - maxHeard {
		_, err := l.use(fmt.Sprint("ours", i), now)
		require.NoError(t, err)
	}
	_, err := l.use("one more", now)
	require.ErrorIs(t, err, ErrTooManyTopics)
	require.Empty(t, l.expire(now.Add(leaseTime)))
}
