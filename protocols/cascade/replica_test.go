package cascade

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/wait"
)

// slowDisk makes the records' syncs take virtual time, so that a crash often
// falls between a write and its sync.
func slowDisk(n *node) *node {
	n.stop()
	n.cfg.fs = errorfs.Wrap(n.disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if n.slow.Load() && isSync(op) && strings.HasSuffix(op.Path, ".seg") {
			time.Sleep(20 * time.Millisecond)
		}
		return nil
	}))
	n.start().slow.Store(true)
	return n
}

func TestPowerLossLosesNothingAcknowledged(t *testing.T) {
	crashes := 24
	if testing.Short() {
		crashes = 8
	}
	simulate(t, func(t *testing.T, c *cluster) {
		rng := rand.New(rand.NewPCG(4, 2))
		chain := []*node{c.writer()}
		for i := range 3 {
			chain = append(chain, c.pinned(chain[i]))
		}
		for _, n := range chain {
			slowDisk(n)
		}
		writer, leaf := chain[0], chain[3]

		var mu sync.Mutex
		acked := map[uint64]string{}
		var current atomic.Pointer[Log]
		current.Store(writer.Log)
		ctx, stop := context.WithCancel(t.Context())
		var appenders sync.WaitGroup
		for a := range 3 {
			appenders.Go(func() {
				for i := 0; wait.Sleep(ctx, time.Duration(30+17*a)*time.Millisecond); i++ {
					l, record := current.Load(), fmt.Sprint(a, "/", i)
					if l == nil {
						continue
					}
					// An answer that comes after the power went never reached anybody.
					if b, err := l.Append(t.Context(), []byte(record)); err == nil && current.Load() == l {
						mu.Lock()
						acked[b.LSN] = record
						mu.Unlock()
					}
				}
			})
		}
		for i := range crashes {
			time.Sleep(time.Duration(rng.IntN(1500)) * time.Millisecond)
			n := chain[(i+i/4)%4]
			if n == writer {
				current.Store(nil)
			}
			synced := n.Status().Applied
			n.crashKeeping(vfs.CrashCloneCfg{UnsyncedDataPercent: 50 * rng.IntN(3), RNG: rng})
			require.GreaterOrEqual(t, slowDisk(n).Status().Applied, synced)
			current.Store(writer.Log)
		}
		stop()
		appenders.Wait()

		converge(writer, chain[1:]...)
		writer.confirms(writer.Status().Applied)
		records, err := readAll(t.Context(), leaf.Log, 1)
		require.NoError(t, err)
		require.Greater(t, len(acked), 10*crashes)
		seen := map[string]bool{}
		for i, r := range records {
			require.EqualValues(t, i+1, r.LSN)
			require.False(t, seen[string(r.Payload)], "record %q came twice", r.Payload)
			seen[string(r.Payload)] = true
		}
		for lsn, record := range acked {
			require.Equal(t, record, string(records[lsn-1].Payload))
		}
		_, err = leaf.Verify(t.Context())
		require.NoError(t, err)
	})
}

func TestFullDiskFailsTheAppendAndLosesNothing(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		full := fillable(writer, false)
		leaf := c.pinned(writer)
		leaf.fedBy(writer)
		leaf.stop()
		writer.write("a", 100)

		full.Store(true)
		for range 3 {
			_, err := writer.Append(t.Context(), []byte("lost"))
			require.ErrorIs(t, err, ErrStorage)
			require.ErrorIs(t, err, syscall.ENOSPC)
			require.ErrorContains(t, err, "free some space")
		}
		require.Contains(t, writer.Status().Fault, syscall.ENOSPC.Error())
		writer.holds("a", 1, 100)

		writer.stop()
		writer.start().open(writer.Config()).holds("a", 1, 100)
		converge(writer, leaf.start())

		full.Store(false)
		writer.write("a", 200)
		require.Empty(t, writer.Status().Fault)
		converge(writer, leaf)
		writer.cfg.fs = nil
		writer.crash()
		writer.start().holds("a", 1, 200)
	})
}

func TestFollowerWithAFullDiskAcksNothingAndRecovers(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writer := c.writer()
		leaf := c.pinned(writer)
		full := fillable(leaf, false)
		writer.write("a", 10)
		converge(writer, leaf)
		full.Store(true)
		writer.write("a", 50)
		time.Sleep(10 * time.Second)
		require.NotEmpty(t, leaf.Status().Fault)
		require.EqualValues(t, 10, leaf.Status().Applied)
		require.EqualValues(t, 10, writer.Status().Confirmed)

		full.Store(false)
		converge(writer, leaf)
		leaf.holds("a", 1, 50)
	})
}

// The state file is replaced before its directory is synced, so a failed change may be on the disk.
func TestFailedPromotionIsUndoneBeforeMoreRecordsAreAcked(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		writer, heir := writers[0], writers[1]
		dir := heir.dir
		broken := failing(heir, false, syscall.EIO, func(op errorfs.Op) bool { return isSync(op) && op.Path == dir })
		writer.write("a", 10)
		converge(writer, heir.connect(writer))

		broken.Store(true)
		_, err := heir.Promote(t.Context())
		require.ErrorIs(t, err, ErrStorage)
		broken.Store(false)
		writer.write("a", 20)
		converge(writer, heir)
		heir.crashKeeping(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(1, 2))})
		heir.cfg.fs = nil
		require.Equal(t, RoleFollower, heir.start().Status().Role)
		heir.holds("a", 1, 20)
	})
}

func TestTermsRecordsWaitForTheRetryThatSavesItsStart(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		writers := c.group(2, LogConfig{})
		heir := writers[1]
		leaf := c.pinned(heir)
		var retrying atomic.Bool
		entered, proceed := make(chan struct{}, 1), make(chan struct{})
		finish := sync.OnceFunc(func() { close(proceed) })
		defer finish()
		broken := failing(leaf, false, syscall.EIO, func(op errorfs.Op) bool {
			saves := isSync(op) && strings.HasSuffix(op.Path, stateFile+".tmp")
			if saves && retrying.Load() {
				wait.Signal(entered)
				<-proceed
				return false
			}
			return saves
		})
		writers[0].write("a", 10)
		converge(writers[0], heir, leaf)

		broken.Store(true)
		heir.promote()
		leaf.until(soon, "an unsaved term", func(st Status) bool { return st.Term == 2 && st.Fault != "" })
		retrying.Store(true)
		<-entered
		heir.write("a", 20)
		time.Sleep(time.Second)
		require.EqualValues(t, 10, leaf.Status().Applied)
		finish()
		converge(heir, leaf)
	})
}
