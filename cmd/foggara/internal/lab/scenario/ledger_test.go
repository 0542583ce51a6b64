package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
)

// testLedger has the validators v0 to v3, of which v3 is down.
func testLedger() *ledger {
	nodes := []string{"v0", "v1", "v2", "v3"}
	return newLedger(nodes, func(traffic.Sample) ([]string, func(string) bool) {
		return nodes, func(name string) bool { return name != "v3" }
	})
}

func TestTwoThirdsGoesByWeightAndAllByWhoWasDue(t *testing.T) {
	l, s := testLedger(), traffic.Sample{Channel: traffic.Bulk, From: "v0"}
	l.Sent(s)
	m := l.bySent[0]
	until := func(weights map[string]uint64) time.Duration {
		return l.untilTwoThirds(m, (&Scenario{weights: weights}).weight)
	}
	l.Delivered(traffic.Delivery{Sample: s, To: "v2", Latency: 10})
	require.Equal(t, []time.Duration{never, never}, []time.Duration{until(nil), m.untilAll()})
	l.Delivered(traffic.Delivery{Sample: s, To: "v1", Latency: 20})
	l.Delivered(traffic.Delivery{Sample: s, To: "v1", Latency: 30})
	require.Equal(t, []time.Duration{20, 20}, []time.Duration{until(nil), m.untilAll()})
	require.EqualValues(t, 10, until(map[string]uint64{"v2": 4}))
	require.EqualValues(t, 20, until(map[string]uint64{"v2": 3}), "exactly two thirds is not enough")
	require.Zero(t, until(map[string]uint64{"v0": 7}))
	require.Equal(t, never, until(map[string]uint64{"v3": 2}))
}

func TestWhatIsStillAwaited(t *testing.T) {
	for channel, want := range map[traffic.Channel][]time.Duration{
		traffic.Bulk:       {1, never, never, never},
		traffic.Gossipsub:  {1, never, never, never},
		traffic.HeadsTopic: {1, 6, never, never},
	} {
		l := testLedger()
		first, second := traffic.Sample{Channel: channel, From: "v0"}, traffic.Sample{Channel: channel, From: "v0", Sent: 5}
		pending := func() bool {
			_, pending := l.progress(func(source, string) bool { return true })
			return pending
		}
		for _, s := range []traffic.Sample{first, second} {
			l.Sent(s)
			l.Refused(s, "v2")
		}
		require.True(t, pending())
		l.Delivered(traffic.Delivery{Sample: second, To: "v1", Latency: 1})
		require.Equal(t, channel == traffic.Gossipsub, pending(), "only gossipsub may bring the first after the second")
		require.Equal(t, want, l.latencies(channel, func(*message, string) bool { return true }))
	}
}
