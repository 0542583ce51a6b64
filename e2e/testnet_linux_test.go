package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// machines are network namespaces on a bridge, which has a namespace of its own
// too. Nothing is added to the host's network, and no route leads out.
type machines struct {
	t     *testing.T
	names []string
}

func machineIP(i int) string { return fmt.Sprint("10.77.0.", i+1) }

func newMachines(t *testing.T, count int) *machines {
	if os.Geteuid() != 0 {
		t.Skip("network namespaces need root")
	}
	for _, tool := range []string{"ip", "nft", "mount"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skipf("no %s on PATH: install iproute2, nftables and mount", tool)
		}
	}
	m := &machines{t: t}
	add := func(suffix any) string {
		name := fmt.Sprintf("foggara-%d-%v", os.Getpid(), suffix)
		if out, err := exec.Command("ip", "netns", "add", name).CombinedOutput(); err != nil {
			t.Skipf("this root may not make network namespaces: %s", out)
		}
		t.Cleanup(func() { m.ip("netns del %s", name) })
		return name
	}
	hub := add("hub")
	m.ip("-n %s link add lan up type bridge", hub)
	for i := range count {
		name := add(i)
		m.ip("-n %s link add port%d type veth peer name eth0 netns %s", hub, i, name)
		m.ip("-n %s link set port%d master lan up", hub, i)
		m.ip("-n %s addr add %s/24 dev eth0", name, machineIP(i))
		m.ip("-n %s link set eth0 up", name)
		m.ip("-n %s link set lo up", name)
		m.names = append(m.names, name)
	}
	return m
}

func (m *machines) ip(format string, args ...any) {
	m.t.Helper()
	command := fmt.Sprintf(format, args...)
	out, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput()
	require.NoError(m.t, err, "ip %s: %s", command, out)
}

func (m *machines) nft(i int, rules string) {
	m.t.Helper()
	m.ip("netns exec %s nft %s", m.names[i], rules)
}

// start runs a daemon on machine i. "ip netns exec" gives it mounts of its own,
// so only it sees the hosts file.
func (m *machines) start(i int, h *home, hostsFile string) {
	script := `mount --bind "$0" /etc/hosts && exec "$@"`
	h.daemon = spawnCommand(m.t, nil, exec.Command("ip", "netns", "exec", m.names[i], "sh", "-c", script, hostsFile, binary, "run", "--home", h.dir))
	h.waitServing()
}

func TestTestnetAcrossMachinesSurvivesAPartition(t *testing.T) {
	t.Parallel()
	m := newMachines(t, 3)
	// The follower shares the first machine, and the third has only a name.
	_, homes := initTestnet(t, "--validators", "3", "--followers", "1", "--hosts", machineIP(0)+","+machineIP(1)+":5000,third.test")
	hostsFile := writeFile(t, "hosts", machineIP(2)+" third.test\n")
	for i, h := range homes {
		m.start(i%3, h, hostsFile)
	}
	v0, v1, v2, f0 := homes[0], homes[1], homes[2], homes[3]
	waitMesh(v0, v1, v2)
	require.Contains(t, v1.run("peers").ok(), "/ip4/"+machineIP(2)+"/")

	m.nft(2, "add table inet cut")
	for _, hook := range []string{"input", "output"} {
		m.nft(2, fmt.Sprintf("add chain inet cut %s { type filter hook %[1]s priority 0 ; policy drop ; }", hook))
	}
	v0.waitState(v2.key, "unreachable")
	v2.waitState(v0.key, "unreachable")
	v0.pipe("during", "send", v1.key).ok()
	require.Equal(t, []message{{v0.key, "urgent", []byte("during")}}, v1.receive(1))
	v0.pipe("missed\n", "log", "append", "sample").ok()
	require.Equal(t, "missed\n", f0.run("log", "read", "sample", "--wait", "1:1").ok())
	require.Empty(t, v2.run("log", "read", "sample").ok())

	m.nft(2, "delete table inet cut")
	waitMesh(v0, v1, v2)
	v2.pipe("after", "send", v0.key).ok()
	require.Equal(t, []message{{v2.key, "urgent", []byte("after")}}, v0.receive(1))
	require.Equal(t, "missed\n", v2.run("log", "read", "sample", "--wait", "1:1").ok())
}

func TestTestnetRunWarnsWhenStarvedOfCPU(t *testing.T) {
	// The nodes run in a child, so the whole process group must stop.
	p := spawnCommand(t, nil, exec.Command("setsid", binary, "testnet", "run", scenarioFile(t, "1m"), "--out", t.TempDir(), "--json"))
	for !p.exited() {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGSTOP)
		time.Sleep(150 * time.Millisecond)
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGCONT)
		time.Sleep(100 * time.Millisecond)
	}
	require.Contains(t, strings.Join(decode[scenarioResult](p.wait()).Warnings, "\n"), "The CPU")
}
