package cascade

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func (n *node) appendTo(replicas int, limit time.Duration) (Bookmark, error) {
	ctx, cancel := context.WithTimeout(n.c.t.Context(), limit)
	defer cancel()
	return n.AppendReplicated(ctx, replicas, payload("a", n.Status().Applied+1))
}

func TestOnlyWritersAndTrustedPeersAreReplicas(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		standby, trusted := c.add(), c.add()
		writer := c.add(prefer(trusted))
		cfg := LogConfig{Writers: ids(writer, standby)}
		stranger := c.pinned(writer.open(cfg))
		stranger.fedBy(writer)

		b, err := writer.appendTo(1, 5*time.Second)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, &ReplicaError{Log: testLog, Bookmark: Bookmark{1, 1}, Want: 1, Err: context.DeadlineExceeded}, err)
		require.Equal(t, []any{Bookmark{1, 1}, ids(stranger)}, []any{b, writer.Holders(b)}, "the stranger has it, and does not count")

		standby.connect(writer).open(cfg).fedBy(writer)
		_, err = writer.appendTo(2, 5*time.Second)
		require.ErrorContains(t, err, "bookmark 1:2 has 1 of 2 replicas")
		require.ErrorContains(t, err, standby.id.String())
		require.EqualValues(t, 2, writer.Status().ReplicaTimeouts)

		began := time.Now()
		for range 20 {
			b, err = writer.appendTo(1, time.Second)
			require.NoError(t, err)
			require.Equal(t, b.LSN, standby.Status().Applied)
		}
		require.Less(t, time.Since(began), 20*22*time.Millisecond, "each takes one round trip")

		cfg.From = stranger.addr() // its acks end at the stranger
		trusted.connect(writer).open(cfg).fedBy(stranger)
		b, err = writer.appendTo(2, time.Second)
		require.NoError(t, err)
		require.Equal(t, b.LSN, trusted.Status().Applied)
	})
}

func TestSharedWriterIsAReplicaOnlyOfTheSameRecords(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(3, LogConfig{Shared: true, Verify: certified})
		writers[0].decide("a", "agreed", 10, 20)
		writers[1].decide("a", "agreed", 3, 12)
		writers[2].topic.Leave()
		writers[2].decide("x", "forged", 5, 15)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		holders, err := writers[0].WaitReplicas(ctx, Bookmark{1, 12}, 1)
		require.NoError(t, err)
		require.Equal(t, ids(writers[1]), holders)
		holders, err = writers[0].WaitReplicas(ctx, Bookmark{1, 13}, 1)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Empty(t, holders)
	})
}

func TestWaitForReplicasEndsWhenTheRecordIsReplaced(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		old, heir := writers[0], writers[1]
		c.net.Isolate(heir.ip)
		ended := make(chan error, 1)
		go func() { _, err := old.appendTo(1, time.Hour); ended <- err }()
		heir.promote()
		heir.write("b", 10)
		c.net.Heal()
		require.ErrorIs(t, <-ended, ErrReplaced)
	})
}
