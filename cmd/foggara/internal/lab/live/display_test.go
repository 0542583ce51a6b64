package live

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func sampleStatus() status {
	s := status{Writer: "v0", Seconds: 3}
	for _, n := range []struct{ name, feeder string }{{"v0", ""}, {"v1", "v0"}, {"v2", ""}, {"f0", "v1"}, {"f1", "v0"}, {"f2", "f3"}, {"f3", "f2"}} {
		s.Nodes = append(s.Nodes, nodeStatus{Name: n.name, Feeder: n.feeder, PeerID: "12D3KooWabcdefghij" + n.name, Running: n.name != "v2", Peers: 6})
	}
	s.Nodes[1].Reachable, s.Nodes[1].Others, s.Nodes[1].Rate, s.Nodes[1].LatencyMs = 1, 2, 30, 0.42
	s.Nodes[3].Applied, s.Nodes[3].Lag = 10, 5
	return s
}

func TestTableShowsEveryNodeOnceInTheTree(t *testing.T) {
	require.Equal(t, `
LOG TREE  PEER ID          PEERS  REACHES  MSG/S  LATENCY  RECORDS  LAG
v0        12D3KooW…ghijv0  6      -        0      -        0        0
├─ v1     12D3KooW…ghijv1  6      1/2      30     0.4ms    0        0
│  └─ f0  12D3KooW…ghijf0  6      -        0      -        10       5
└─ f1     12D3KooW…ghijf1  6      -        0      -        0        0
v2        12D3KooW…ghijv2  down   -        -      -        -        -
f2        12D3KooW…ghijf2  6      -        0      -        0        0
└─ f3     12D3KooW…ghijf3  6      -        0      -        0        0`, strings.Join(table(sampleStatus())[:9], "\n"))
}

func TestRedrawFitsTheTerminalAndKeepsNoticesAsText(t *testing.T) {
	var out strings.Builder
	d := &display{Config: Config{Out: &out, Size: func() (int, int) { return 30, 6 }}}
	require.NoError(t, d.status(sampleStatus()))
	drawn := out.String()
	require.Equal(t, 5, strings.Count(drawn, "\n"))
	require.Contains(t, drawn, "6 more lines")
	for line := range strings.Lines(drawn) {
		require.LessOrEqual(t, len([]rune(line)), 30)
	}

	out.Reset()
	require.NoError(t, d.notice(notice{Text: "a\x1b[2J\nb"}))
	require.Equal(t, "\r\x1b[5A\x1b[J\x1b[1m"+`a\x1b[2J\nb`+"\x1b[0m\n"+drawn, out.String())
}
