package cascade

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// certified accepts the records whose proof says that they were agreed.
func certified(r Record) error {
	if !bytes.HasPrefix(r.Proof, []byte("agreed")) {
		return errors.New("no certificate\n\x1b[31m")
	}
	return nil
}

// decide appends records to a shared log, in batches of a size, up to an LSN.
func (n *node) decide(tag, proof string, size int, upTo uint64) {
	for next := n.Status().Applied + 1; next <= upTo; {
		first := next
		var records []Record
		for ; next <= upTo && len(records) < size; next++ {
			records = append(records, Record{Payload: payload(tag, next), Proof: []byte(proof + " " + n.id.String())})
		}
		b, err := n.AppendAt(n.c.t.Context(), first, records...)
		require.NoError(n.c.t, err)
		require.Equal(n.c.t, Bookmark{1, next - 1}, b)
	}
}

func (c *cluster) byID(nodes []*node, st Status) *node {
	i := slices.IndexFunc(nodes, func(n *node) bool { return n.id == st.Feeder })
	require.GreaterOrEqual(c.t, i, 0, "feeder %q", st.Feeder)
	return nodes[i]
}

func TestFollowerMovesBetweenSharedWriters(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(4, LogConfig{Shared: true})
		sizes := map[*node]int{writers[0]: 7, writers[1]: 11, writers[2]: 13, writers[3]: 60}
		follower := c.joined(writers[0]).connect(writers...)
		leaf := c.pinned(follower)
		for end := uint64(50); len(writers) > 0; end += 50 {
			// Only the feeder stops at the end, so the next one's batch overlaps.
			follower.until(15*time.Second, "a living feeder", func(st Status) bool { return slices.Contains(ids(writers...), st.Feeder) })
			feeder := c.byID(writers, follower.Status())
			feeder.decide("a", "agreed", sizes[feeder], max(end, feeder.Status().Applied))
			converge(feeder, follower, leaf)
			feeder.crash()
			writers = slices.DeleteFunc(writers, func(n *node) bool { return n == feeder })
			for _, w := range writers {
				w.decide("a", "agreed", sizes[w], end+25)
			}
		}
		leaf.holds("a", 1, 200)
		records, err := readAll(t.Context(), leaf.Log, 0)
		require.NoError(t, err)
		proofs := map[string]bool{}
		for _, r := range records {
			proofs[string(r.Proof)] = true
		}
		require.Len(t, proofs, 4, "each writer's own proofs arrive")

		follower.confirms(200)
		first := follower.prune(55).First
		late := c.pinned(follower)
		late.until(soon, "a start inside overlapping batches", func(st Status) bool { return st.Applied == 200 })
		late.holds("a", first, 200)
	})
}

func TestOneBadSharedWriterStopsNobodyWhoVerifies(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		cfg := LogConfig{Shared: true, Verify: certified}
		writers := c.group(4, cfg)
		bad, honest := writers[0], writers[1:]
		bad.topic.Leave() // it would hear of the agreed records, and stop
		cfg.Writers, cfg.From = ids(writers...), bad.addr()
		careful := c.add().open(cfg)
		for i, w := range writers {
			w.decide("a", "agreed", 3+i, 20)
		}
		converge(bad, careful)
		careful.unpin().connect(writers...).fedBy(bad)
		trusting := c.pinned(honest[0])

		bad.decide("x", "forged", 5, 500)
		for i, w := range honest {
			w.decide("a", "agreed", 3+i, 40)
		}
		converge(honest[0], careful, trusting)
		careful.holds("a", 1, 40)
		conflict := careful.Status().Conflicts[0]
		require.Equal(t, Conflict{bad.id, 21, conflict.Reason}, conflict)
		require.Contains(t, conflict.Reason, "no certificate")
		require.NotContains(t, conflict.Reason, "\x1b")

		// A seal in the range that others hold, now that the bad writer gossips again.
		batches, err := bad.batches(bad.view(), 25, 1)
		require.NoError(t, err)
		topic, err := bad.gossip.Join(topicPrefix + testLog)
		require.NoError(t, err)
		require.NoError(t, topic.Announce(batches[0].Seal.Raw))
		for _, w := range honest {
			w.until(soon, "the audit", func(st Status) bool { return len(st.Conflicts) == 1 && st.Conflicts[0].LSN == 21 })
			w.decide("a", "agreed", 10, 60)
		}
		converge(honest[0], careful)
		require.EqualValues(t, 60, careful.Status().Head)
		require.Equal(t, bad.id, trusting.inState(StateDiverged).Conflicts[0].Writer, "without Verify every writer is trusted")
	})
}

func TestConflictingRecordsThatPassVerifyAreAFork(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		a, b := c.add(), c.add()
		cfg := LogConfig{Writers: ids(a, b), Shared: true, Verify: certified}
		a.open(cfg).decide("a", "agreed", 7, 33)
		b.open(cfg).decide("a", "agreed", 5, 33)
		a.decide("a", "agreed", 7, 80)
		b.decide("b", "agreed", 5, 80)
		follower := c.add().connect(a).open(cfg)
		converge(a, follower)

		c.net.Cut(a.ip, b.ip)
		b.verifyNothing()
		st := follower.connect(b).inState(StateDiverged)
		require.Contains(t, st.Reason, "LSN 34")
		records, err := readAll(t.Context(), follower.Log, 0)
		require.ErrorIs(t, err, ErrDiverged)
		require.Len(t, records, 33)
	})
}

// verifyNothing keeps a writer from finding another's records valid.
func (n *node) verifyNothing() {
	cfg := n.Config()
	cfg.Verify = func(Record) error { return errors.New("refused") }
	n.open(cfg)
}

func TestLogThatHadVerifyWaitsForItAfterARestart(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.group(1, LogConfig{Shared: true})[0]
		cfg := LogConfig{Writers: ids(writer), Shared: true, From: writer.addr(), Verify: certified}
		follower := c.add().open(cfg)
		writer.decide("a", "agreed", 10, 10)
		converge(writer, follower)
		follower.crash()
		writer.decide("a", "agreed", 10, 20)
		writer.decide("a", "forged", 10, 30)

		follower.start().open(LogConfig{Writers: cfg.Writers, Shared: true})
		time.Sleep(10 * time.Second)
		st := follower.Status()
		require.EqualValues(t, 10, st.Applied)
		require.Contains(t, st.Reason, "Verify")

		follower.open(cfg).until(soon, "the refusal", func(st Status) bool { return len(st.Conflicts) == 1 })
		follower.holds("a", 1, 20)

		cfg.Name, cfg.Verify = testLog, nil
		require.NoError(t, follower.Configure(cfg))
		converge(writer, follower)
	})
}
