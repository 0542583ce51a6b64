package soak

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

// Twice over, a writer appends with one replica while its links come and go, and
// is then lost with its disk. A survivor drawn at random takes over, and must
// have every record that was acknowledged.
func TestNoReplicatedRecordIsLostWithItsWriter(t *testing.T) { eachSeed(t, 10, loseWriters) }

func loseWriters(s *soak) {
	t, rng := s.t, s.rand("replicas")
	s.did("writer-lost")
	var err error
	s.net, err = testnet.Start(t.Context(), testnet.Config{
		Configure:  func(_ string, cfg *node.Config) { cfg.Network.Logs = nil },
		Validators: 4, Followers: 1, Seed: s.seed, Link: testnet.Link{Latency: between(rng, time.Millisecond, 80*time.Millisecond)},
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, s.net.Close()) }()
	alive, cfg, logs := testnet.Names(4, 0), cascade.LogConfig{Name: "replicated"}, map[string]*cascade.Log{}
	for _, name := range alive {
		cfg.Writers = append(cfg.Writers, s.net.Member(name).ID())
	}
	for _, m := range s.net.Members() { // f0 is a stranger, whose acks must not count
		logs[m.Name()], err = m.Node().Logs().Open(cfg)
		require.NoError(t, err)
	}

	var acked sync.Map // bookmarks to payloads
	rounds := 2
	if testing.Short() {
		rounds = 1
	}
	for round := range rounds {
		writer, log := alive[0], logs[alive[0]]
		alive = alive[1:]
		ctx, lose := context.WithCancel(t.Context())
		var appenders sync.WaitGroup
		for a := range 3 {
			appenders.Go(func() {
				for i := 0; wait.Sleep(ctx, 100*time.Millisecond); i++ {
					record := fmt.Sprint(round, "/", a, "/", i)
					if b, err := log.AppendReplicated(ctx, 1, []byte(record)); err == nil {
						acked.Store(b, record)
						if replicas, _ := log.WaitReplicas(ctx, b, 1); slices.Contains(replicas, s.net.Member("f0").ID()) {
							s.violate("%s counts a stranger as a replica of %s", writer, b)
						}
					}
				}
			})
		}
		time.Sleep(2 * time.Second)
		for range 3 {
			s.net.Heal()
			for _, name := range alive {
				if rng.IntN(2) == 0 {
					s.note("cut %s off from %s", name, writer)
					require.NoError(t, s.net.Cut(writer, name))
				}
			}
			time.Sleep(between(rng, 0, 4*time.Second))
		}
		rng.Shuffle(len(alive), func(i, j int) { alive[i], alive[j] = alive[j], alive[i] })
		require.NoError(t, s.net.Crash(writer))
		lose()
		appenders.Wait()
		s.net.Heal()

		heir := logs[alive[0]]
		p, err := heir.PromoteWithin(t.Context(), cascade.DefaultCatchUp)
		require.NoError(t, err)
		s.note("%s is lost, and %s is promoted: %+v", writer, alive[0], p)
		count := 0
		for b, record := range acked.Range {
			count++
			got, err := heir.Get(t.Context(), b.(cascade.Bookmark).LSN)
			if err != nil || string(got.Payload) != record || got.Term != b.(cascade.Bookmark).Term {
				s.violate("record %s was acknowledged as %q, and %s has %q (%v)", b, record, alive[0], got.Payload, err)
			}
		}
		require.Positive(t, count)
		t.Logf("%d records acknowledged; the promotion took %d first", count, p.Taken)
		s.await(settleLimit, "the survivors", func() string {
			if i := slices.IndexFunc(alive, func(name string) bool {
				st := logs[name].Status()
				return st.Term != p.Start.Term || st.State != cascade.StateOK
			}); i >= 0 {
				return fmt.Sprintf("%s: %+v", alive[i], logs[alive[i]].Status())
			}
			return ""
		})
	}
}
