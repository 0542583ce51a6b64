package scenario

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEventThatCannotBePlayedFailsTheRun(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 2
duration = "2s"
workload = [{ kind = "log", every = "1s" }]
event = [{ at = "1s", do = "crash", nodes = ["relay"] }]
`))
	require.False(t, result.Passed)
	require.Contains(t, result.Events[0].Error, "lower fanout")
}

func TestRestartRepeatsNoRoundAndNoDelivery(t *testing.T) {
	result := simulate(t, parse(t, `
validators = 2
duration = "9s"
links = { latency = "10ms" }
workload = [{ kind = "heads", every = "10s", start = "1s", stop = "2s" }]
event = [{ at = "5s", do = "restart", nodes = ["v1"] }]
`))
	require.Equal(t, 2, result.Latency[0].Deliveries)
	require.Less(t, result.Latency[0].MaxMs, 1000.0, "a head that is heard again is no slow delivery")
}
