package scenario

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSettingsReachTheNodes(t *testing.T) {
	// The default timeout would notice the cut only after 7 s.
	result := simulate(t, parse(t, `
validators = 3
duration = "3s"
settings.messages = { heartbeat = "100ms", timeout = "500ms" }
node = [{ nodes = ["v1"], settings.messages.timeout = "1m" }]
event = [{ at = "1s", do = "partition", groups = [["v2"]] }]
expect = [
  { that = "unreachable", from = ["v0"], to = ["v2"], after = "1s", within = "1s" },
  { that = "reachable", from = ["v1"], to = ["v2"], after = "1s", within = "2s" },
]
`))
	require.True(t, result.Passed, "%+v", result.Expectations)
	require.Equal(t, []string{"v0", "v2"}, result.Settings[0].Nodes)
}
