package broadcast

import (
	"bufio"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestAStuckLogHoldsUpNoMessage(t *testing.T) {
	require.NoError(t, logging.SetLogLevel("foggara/broadcast", "info"))
	sink := logging.NewPipeReader(logging.PipeLevel(logging.LevelInfo))
	c := onLoopback(t, "tcp", 2, Config{Timeout: time.Minute})
	t.Cleanup(func() {
		go func() { _, _ = io.Copy(io.Discard, sink) }()
		require.NoError(t, sink.Close())
		require.NoError(t, logging.SetLogLevel("foggara/broadcast", "error"))
	})
	a, b := c.members[0], c.members[1]
	c.introduce(a, b)
	var sent atomic.Bool
	go func() {
		sent.Store(a.WaitReachable(t.Context(), 1) == nil && a.SendToValidator(t.Context(), b.key, Message{}) == nil)
	}()
	hosttest.Eventually(t, 20*time.Second, "a send returns", sent.Load)
	require.Equal(t, a.key, c.receive(b).From)

	for lines := bufio.NewScanner(sink); !strings.Contains(lines.Text(), "peering up"); {
		require.True(t, lines.Scan())
	}
}
