package main

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ava-labs/simplex"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

// inVirtualTime is synctest.Test, but lets goroutines outlive the test: a
// stopped Simplex engine leaves four behind, and has no call that ends them.
func inVirtualTime(t *testing.T, test func(*testing.T)) {
	defer func() {
		if r := recover(); r != nil && !strings.Contains(fmt.Sprint(r), "main bubble goroutine has exited") {
			panic(r)
		}
	}()
	synctest.Test(t, test)
}

func newCluster(t *testing.T) *cluster {
	c, err := startCluster(t.Context(), t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, c.Close())
		if len(c.failed) > 0 {
			t.Error(<-c.failed)
		}
	})
	return c
}

func requireAgreement(t *testing.T, c *cluster, atLeast uint64) {
	t.Helper()
	agreed, err := c.agree()
	require.NoError(t, err)
	require.GreaterOrEqual(t, agreed, atLeast)
}

// requireProposal waits until f0 gets a new block that the named validator proposed.
func requireProposal(t *testing.T, c *cluster, name string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, high := c.span()
	for record, err := range c.ledger("f0").log.Tail(ctx, high+1) {
		require.NoError(t, err, "no block from %s at %s", name, c.heights())
		if strings.HasSuffix(string(record.Payload), "hello from "+name) {
			return
		}
	}
	t.Fatal("the log ended")
}

func TestTheCommandTellsItsStory(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(t.Context(), &out), out.String())
		require.Contains(t, out.String(), "v3=down")
		require.Regexp(t, `block \d+, "hello from v\d", signed by v0 v1 v2\n`, out.String())
		require.Regexp(t, `All six nodes hold the same \d\d blocks.\n`, out.String())
		require.Regexp(t, `f2 starts from the snapshot at block \d\d, and has v0's state at block \d\d.\n$`, out.String())
	})
}

func TestCrashAndRestart(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		c := newCluster(t)
		c.Go(c.engine)
		require.NoError(t, c.advance(t.Context(), 3))
		require.NotZero(t, c.Node("v0").Coded().Stats().Delivered, "proposals are coded")

		// Twelve blocks are more than resending covers, so v0 has to fetch them.
		require.NoError(t, c.Crash("v0"))
		require.NoError(t, c.advance(t.Context(), 12))
		requireAgreement(t, c, 15)

		require.NoError(t, c.Restart(t.Context(), "v0"))
		require.NoError(t, c.advance(t.Context(), 1))
		requireProposal(t, c, "v0")
		requireAgreement(t, c, 16)
	})
}

func TestEveryNodeRestartsBetweenRounds(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		c := newCluster(t)
		c.Go(c.engine)
		require.NoError(t, c.advance(t.Context(), 3))
		require.NoError(t, c.Restart(t.Context(), testnet.Names(4, 2)...))
		require.NoError(t, c.advance(t.Context(), 3))
		requireAgreement(t, c, 6)
	})
}

func TestAMinorityIsCutOff(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		c := newCluster(t)
		c.Go(c.engine)
		require.NoError(t, c.advance(t.Context(), 3))

		require.NoError(t, c.Partition([]string{"v3"}))
		cutAt := c.ledger("v3").NumBlocks()
		require.NoError(t, c.until(t.Context(), func() bool { return c.ledger("f0").NumBlocks() >= cutAt+12 }))
		require.Equal(t, cutAt, c.ledger("v3").NumBlocks())

		c.Heal()
		require.NoError(t, c.advance(t.Context(), 1))
		requireProposal(t, c, "v3")
		requireAgreement(t, c, cutAt+13)
	})
}

// After the heal the chain needs v3, and nothing new tells v3 that it is behind.
// Only what the others resend does.
func TestAStalledChainRecoversWithALaggard(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		c := newCluster(t)
		c.Go(c.engine)
		require.NoError(t, c.advance(t.Context(), 3))
		require.NoError(t, c.Partition([]string{"v3"}))
		require.NoError(t, c.until(t.Context(), func() bool { return c.ledger("v0").NumBlocks() >= 16 }))
		require.NoError(t, c.split(t.Context(), 15*time.Second))

		c.Heal()
		require.NoError(t, c.advance(t.Context(), 4))
		requireAgreement(t, c, 20)
	})
}

// The split comes in each phase of a round in turn, and lasts until peerings
// end, so that messages are lost.
func TestASplitWithoutQuorumHeals(t *testing.T) {
	for i, lost := range []string{"proposal", "votes", "finalize votes"} {
		t.Run("losing the "+lost, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T) {
				c := newCluster(t)
				c.Go(c.engine)
				require.NoError(t, c.advance(t.Context(), 2))
				// A round begins one hop before the last round's block is final.
				require.NoError(t, c.ledger("v0").log.Wait(t.Context(), cascade.Bookmark{Term: 1, LSN: 3}))
				time.Sleep(blockInterval - latency - latency/2 + time.Duration(i)*latency)

				require.NoError(t, c.split(t.Context(), 15*time.Second))
				require.False(t, c.Node("v0").Broadcaster().IsValidatorReachable(c.Member("v2").Key()))
				_, high := c.span()
				require.EqualValues(t, 3, high, "two validators finalized a block")

				c.Heal()
				require.NoError(t, c.advance(t.Context(), 4))
				requireAgreement(t, c, 7)
			})
		})
	}
}

// v0 is a listed writer, so its seal is good. Only the certificate gives it away.
func TestAFollowerRefusesAForgedCertificate(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		c := newCluster(t)
		require.NoError(t, c.Partition([]string{"v0", "f0"}))
		forger, err := openLedger(c.Node("v0"), c.writers)
		require.NoError(t, err)
		forged := newBlock(simplex.ProtocolMetadata{}, "pay v0")
		own := finalize(t, forged, c.Member("v0").Signer())[0]
		qc := certificate{signatures: []simplex.Signature{
			own, {Signer: c.Member("v1").Key().Bytes(), Value: own.Value}, {Signer: c.Member("v2").Key().Bytes(), Value: own.Value},
		}}
		require.NoError(t, forger.Index(t.Context(), forged, simplex.Finalization{QC: qc}))

		c.Go(func(ctx context.Context, m *testnet.Member, n *node.Node) {
			if m.Name() != "v0" {
				c.engine(ctx, m, n)
			}
		})
		require.NoError(t, c.until(t.Context(), func() bool {
			return c.ledger("f0") != nil && len(c.ledger("f0").log.Status().Conflicts) > 0
		}))
		status := c.ledger("f0").log.Status()
		require.Zero(t, status.Applied)
		require.Equal(t, c.Member("v0").ID(), status.Conflicts[0].Writer)
		require.Contains(t, status.Conflicts[0].Reason, peerstore.ErrBadSignature.Error())

		// The follower then takes the honest chain, while the forger still runs.
		c.Heal()
		require.NoError(t, c.until(t.Context(), func() bool {
			return c.ledger("f0").NumBlocks() >= 6 && c.ledger("f1").NumBlocks() >= 6
		}))
		require.NoError(t, c.Crash("v0"))
		requireAgreement(t, c, 6)
	})
}
