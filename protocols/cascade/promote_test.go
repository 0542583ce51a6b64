package cascade

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

func TestPromotionBehindAnotherNode(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		ctx := t.Context()
		writers := c.group(2, LogConfig{})
		old, heir := writers[0], writers[1]
		heir.open(LogConfig{Writers: ids(writers...), From: old.addr()})
		ahead, behind := c.joined(old).connect(heir), c.joined(old)
		old.write("a", 50)
		converge(old, heir, ahead, behind)
		behind.stop()
		at90 := old.write("a", 90)
		converge(old, heir)
		c.net.Isolate(heir.ip)
		old.write("a", 100)
		converge(old, ahead)
		_, err := heir.Append(ctx, nil)
		require.ErrorIs(t, err, ErrNotWriter)
		_, err = ahead.Promote(ctx)
		require.ErrorIs(t, err, ErrNotWriter, "only a listed writer can be promoted")

		waiting := make(chan error, 1)
		go func() { waiting <- heir.Wait(ctx, Bookmark{1, 95}) }()
		require.Equal(t, Bookmark{2, 90}, heir.promote())
		require.Equal(t, Bookmark{2, 90}, heir.promote(), "a repeat changes nothing")
		require.ErrorIs(t, <-waiting, ErrReplaced)
		require.Nil(t, heir.Config().From)
		require.Equal(t, Bookmark{2, 110}, heir.write("b", 110))
		c.net.Heal()

		for _, n := range []*node{ahead, old} {
			st := n.inState(StateDiverged)
			require.Equal(t, RoleFollower, st.Role)
			require.EqualValues(t, 100, st.Applied, "it keeps its data")
			require.ErrorIs(t, n.Wait(ctx, Bookmark{2, 110}), ErrDiverged)
			_, err := n.Get(ctx, 91)
			require.ErrorIs(t, err, ErrDiverged)
			records, err := readAll(ctx, n.Log, 0)
			require.ErrorIs(t, err, ErrDiverged)
			require.Len(t, records, 90)
		}
		old.crash()
		_, err = old.start().connect(heir).Append(ctx, nil)
		require.ErrorIs(t, err, ErrNotWriter)
		require.ErrorIs(t, err, ErrDiverged)
		_, err = old.Promote(ctx)
		require.ErrorIs(t, err, ErrDiverged)

		converge(heir, behind.start().connect(heir))
		bookmarks := func() {
			for _, n := range c.nodes {
				require.ErrorIs(t, n.Wait(ctx, Bookmark{1, 95}), ErrReplaced)
				require.NoError(t, n.Wait(ctx, at90))
			}
		}
		bookmarks()

		for _, n := range []*node{ahead, old} {
			result := n.resync()
			require.Equal(t, ResyncResult{Applied: 90, Dropped: 10, File: result.File}, result)
			tail := n.saved(result)
			require.Len(t, tail, 10)
			require.Equal(t, Record{LSN: 95, Term: 1, Payload: payload("a", 95)}, tail[4])
			converge(heir, n)
			require.Equal(t, ResyncResult{Applied: 110}, n.resync(), "a healthy log is left alone")
		}
		bookmarks()
		for _, n := range c.nodes {
			require.NoError(t, n.Wait(ctx, Bookmark{2, 95}))
			records, err := readAll(ctx, n.Log, 90)
			require.NoError(t, err)
			require.Equal(t, []Record{{LSN: 90, Term: 1, Payload: payload("a", 90)}, {LSN: 91, Term: 2, Payload: payload("b", 91)}}, records[:2])
			n.confirms(110) // no stale slot is left anywhere
		}
	})
}

func TestWritersHandOverBackAndForth(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		leaf := c.pinned(writers[0])
		for i, term := range []uint64{1, 2, 101, 102} {
			now, other := writers[i%2], writers[1-i%2]
			require.Equal(t, term, now.promote().Term)
			last := now.write("a", uint64(20*(i+1)))
			converge(now, other, leaf)
			require.NoError(t, leaf.Wait(t.Context(), last))
			_, err := other.Append(t.Context(), nil)
			require.ErrorIs(t, err, ErrNotWriter)
			now.confirms(last.LSN)
		}
		writers[1].prune(50)
		late := c.pinned(writers[1])
		converge(writers[1], late)
		late.holds("a", 51, 80)
		require.NoError(t, late.Wait(t.Context(), Bookmark{2, 30}), "term starts are never pruned")
		require.ErrorIs(t, late.Wait(t.Context(), Bookmark{1, 30}), ErrReplaced)
	})
}

func TestRivalPromotionsEndInTheHigherTerm(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(3, LogConfig{})
		old, loser, winner := writers[0], writers[1], writers[2]
		old.write("a", 20)
		converge(old, loser, winner)
		c.net.Isolate(loser.ip)
		old.write("a", 30)
		converge(old, winner)
		old.crash()

		require.Equal(t, Bookmark{2, 20}, loser.promote())
		require.Equal(t, Bookmark{3, 30}, winner.promote())
		lost := loser.write("b", 25)
		winner.write("a", 40)
		c.net.Heal()

		loser.inState(StateDiverged)
		require.Equal(t, StateOK, winner.Status().State, "an earlier term contradicts nobody")
		require.ErrorIs(t, winner.Wait(t.Context(), lost), ErrReplaced)
		require.EqualValues(t, 5, loser.resync().Dropped)
		// The old writer diverges if it happens to hear of term 2 first.
		old.start().connect(winner).until(soon, "term 3", func(st Status) bool { return st.Term == 3 })
		old.resync()
		converge(winner, loser, old)
		loser.holds("a", 1, 40)
	})
}

func TestWriterHearsOfAPromotionOnceItListsThatWriter(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		first := c.writer()
		heir := c.joined(first)
		first.write("a", 10)
		converge(first, heir)
		cfg := LogConfig{Writers: ids(first, heir)}
		heir.open(cfg).promote()
		time.Sleep(10 * time.Second)
		require.Equal(t, RoleWriter, first.Status().Role)
		require.Equal(t, RoleFollower, first.open(cfg).Status().Role)
	})
}

func TestAddedWriterTakesOverAndRetiredOneIsPowerless(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		first := c.writer()
		heir, leaf := c.joined(first), c.joined(first)
		first.write("a", 50)
		converge(first, heir, leaf)
		retired := Retirement{Writer: first.id, LSN: 50, Digest: first.Status().Digest}

		cfg := LogConfig{Name: testLog, Writers: ids(first, heir), Retired: []Retirement{retired}}
		mistyped := cfg.clone()
		mistyped.Retired[0].LSN = 49
		require.ErrorIs(t, heir.Configure(mistyped), ErrConfig)
		heir.open(cfg)
		leaf.open(cfg).connect(heir)

		// The old key is still in use, on a node that was never told.
		first.write("x", 60)
		time.Sleep(10 * time.Second)
		require.EqualValues(t, 50, leaf.Status().Applied)
		heir.promote()
		heir.write("a", 70)
		converge(heir, leaf)

		late := c.add().connect(heir).open(cfg)
		converge(heir, late)
		late.holds("a", 1, 70)

		// Nor can it start a term below its retirement.
		start := &chain.Seal{Kind: chain.KindStart, Term: 101, Digest: first.genesis}
		require.NoError(t, start.Sign(first.genesis, first.id, first.key))
		require.NoError(t, first.topic.Announce(start.Raw))
		time.Sleep(10 * time.Second)
		heir.write("a", 80)
		converge(heir, leaf, late)
		require.EqualValues(t, 2, leaf.Status().Term)

		first.open(cfg)
		_, err := first.Append(t.Context(), nil)
		require.ErrorIs(t, err, ErrNotWriter)
	})
}

func TestPromotionTakesTheLongestHistoryInReach(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		old, heir := writers[0], writers[1]
		heir.open(LogConfig{Writers: ids(writers...), From: old.addr()})
		some, most, liar := c.pinned(old), c.pinned(old, seats(1)), c.pinned(old)
		c.pinned(most).fedBy(most) // it has no seat left for a stranger
		old.write("a", 10)
		converge(old, heir)
		for i, n := range []*node{heir, some, most, liar} {
			old.write("a", uint64(10+20*i))
			converge(old, n)
			c.net.Cut(old.ip, n.ip)
		}
		old.crash()
		liar.lie(lies["withholds"])

		began := time.Now()
		p, err := heir.connect(some, most, liar).PromoteWithin(t.Context(), time.Minute)
		require.NoError(t, err)
		require.Equal(t, Promotion{Start: Bookmark{2, 50}, Answered: 4, Taken: 40, From: most.id, Head: 70}, p)
		require.Less(t, time.Since(began), 2*defaultTimeout)
		heir.holds("a", 1, 50)
		heir.write("a", 60)
		converge(heir, some.unpin(), most.unpin())
	})
}

func TestPromotionDoesNotOutlastItsLimit(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		c.net.Isolate(writers[1].ip)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start, err := writers[1].Promote(ctx)
		require.NoError(t, err)
		require.Equal(t, Bookmark{2, 0}, start)
	})
}
