package node

import (
	"fmt"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func doctorReport(t *testing.T, n *Node) string {
	var report strings.Builder
	for _, f := range n.Doctor(t.Context()) {
		_, _ = fmt.Fprintln(&report, f.Level, f.Check, f.Detail)
	}
	return report.String()
}

func TestDoctorFindsADeadAddressAndAMissingValidator(t *testing.T) {
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, closed.Close())
	dead := "/ip4/127.0.0.1/tcp/" + port(closed)

	network, keys := newNetwork(t, 2)
	secrets := []Secret{NewSecret()}
	n := start(t, Config{Home: t.TempDir(), Network: network, Signer: keys[0], Listen: loopback(), Secrets: secrets})
	other := start(t, Config{Join: n.Addrs()[0], Signer: keys[1], Listen: loopback(), Announce: addrs(dead), Secrets: secrets})
	awaitMesh(t, patience, n, other)

	report := doctorReport(t, n)
	require.NotRegexp(t, "(?m)^fault (address|validator|clock|binding|peers)", report)
	if runtime.GOOS == "linux" {
		require.Regexp(t, `(?m)^\w+ disk .* free`, report)
	}
	require.Equal(t, 2, strings.Count(report, "reached by 1 of 1 members"), report)
	require.Contains(t, report, "ok clock")
	require.Regexp(t, "fault address "+dead+": no member reached it .*refused.*correct announce", doctorReport(t, other))

	require.NoError(t, other.Close())
	hosttest.Eventually(t, time.Minute, "the peering has ended", func() bool { return n.Broadcaster().ReachableValidatorCount(n.Broadcaster().Targets()) == 0 })
	report = doctorReport(t, n)
	require.Contains(t, report, "fault validator v1 is unreachable")
	require.Regexp(t, "v1 at "+dead+": .*refused", report)
	require.Contains(t, report, "reached from this machine")
}
