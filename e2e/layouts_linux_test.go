package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// The documentation range stands in for the internet; no route leads out of it.
func publicIP(i int) string { return fmt.Sprint("198.51.100.", i+1) }

// newInternet is newMachines with public addresses alone.
func newInternet(t *testing.T, count int) *machines {
	m := newMachines(t, count)
	for i, name := range m.names {
		m.ip("-n %s addr flush dev eth0", name)
		m.ip("-n %s addr add %s/24 dev eth0", name, publicIP(i))
	}
	return m
}

// moveBehind takes machine i off the internet, and cables it to each of the others
// on 192.168.net.0/24. It is .100, and they are .1, .2 and so on.
func (m *machines) moveBehind(i, net int, others ...int) {
	m.ip("-n %s link del eth0", m.names[i])
	m.ip("-n %s link add eth0 up type bridge", m.names[i])
	m.ip("-n %s addr add 192.168.%d.100/24 dev eth0", m.names[i], net)
	for k, other := range others {
		m.ip("-n %s link add port%d type veth peer name lan netns %s", m.names[i], k, m.names[other])
		m.ip("-n %s link set port%d master eth0 up", m.names[i], k)
		m.ip("-n %s addr add 192.168.%d.%d/24 dev lan", m.names[other], net, k+1)
		m.ip("-n %s link set lan up", m.names[other])
	}
	m.ip("-n %s route add default via 192.168.%d.1", m.names[i], net)
}

// route makes machine i a home router. With flags "random" its NAT is symmetric.
func (m *machines) route(i int, flags string) {
	m.t.Helper()
	out, err := exec.Command("ip", "netns", "exec", m.names[i], "sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward").CombinedOutput()
	require.NoError(m.t, err, "%s", out)
	m.nft(i, "add table ip nat")
	m.nft(i, "add chain ip nat postrouting { type nat hook postrouting priority 100 ; }")
	m.nft(i, "add rule ip nat postrouting oifname eth0 masquerade "+flags)
	m.nft(i, "add chain ip nat input { type filter hook input priority 0 ; }")
	m.nft(i, "add rule ip nat input iifname eth0 ct state new drop")
}

// count counts the packets that machine i sends and that match.
func (m *machines) count(i int, match string) (packets func() string) {
	m.nft(i, "add table ip watch")
	m.nft(i, "add chain ip watch output { type filter hook output priority 0 ; }")
	m.nft(i, "add rule ip watch output "+match+" counter")
	return func() string {
		out, err := exec.Command("ip", "netns", "exec", m.names[i], "nft", "list", "table", "ip", "watch").Output()
		require.NoError(m.t, err)
		_, after, _ := strings.Cut(string(out), "packets ")
		return strings.Fields(after)[0]
	}
}

func (m *machines) run(i int, h *home) {
	h.daemon = spawnCommand(m.t, nil, exec.Command("ip", "netns", "exec", m.names[i], h.binary, "run", "--home", h.dir))
	h.waitServing()
}

// layoutHomes makes homes that listen everywhere on the default port. The first
// ones are validators, and home seed is the bootstrap peer, on machine seed.
func layoutHomes(t *testing.T, count, validators, seed int) []*home {
	homes, network := make([]*home, count), "name = \"e2e\"\n"
	set := ""
	for i := range homes {
		h := homeAt(t, filepath.Join(t.TempDir(), "home"))
		h.id = decode[nodeStatus](h.run("init", "--json", "--listen", "/ip4/0.0.0.0/udp/4747/quic-v1,/ip4/0.0.0.0/tcp/4747")).PeerID
		if homes[i] = h; i < validators {
			h.key, h.keyFile = newKey(t)
			set += fmt.Sprintf("[[validators]]\nkey = %q\n", h.key)
		}
	}
	file := writeFile(t, "network.toml", network+fmt.Sprintf("bootstrap = [%q]\n", homes[seed].at(publicIP(seed)))+set)
	for _, h := range homes {
		if h.run("init", "--network-file", file).ok(); h.key != "" {
			h.run("bind", "--key", h.keyFile).ok()
		}
	}
	return homes
}

func (h *home) at(ip string) string { return "/ip4/" + ip + "/udp/4747/quic-v1/p2p/" + h.id }

func (h *home) pathTo(other *home) string {
	h.t.Helper()
	type entry struct{ Key, Path string }
	for _, v := range decode[struct{ Validators []entry }](h.run("validators", "--json")).Validators {
		if v.Key == other.key {
			return v.Path
		}
	}
	return ""
}

func TestAHiddenValidatorTalksToItsSentriesAlone(t *testing.T) {
	t.Parallel()
	m, homes := newInternet(t, 4), layoutHomes(t, 4, 2, 1)
	hidden, open, sentries := homes[0], homes[1], homes[2:]
	m.moveBehind(0, 7, 2, 3)
	m.route(2, "") // so nothing but the node itself keeps it off the internet
	hidden.configure(fmt.Sprintf("sentries = [%q, %q]\n", sentries[0].at("192.168.7.1"), sentries[1].at("192.168.7.2")))
	for _, s := range sentries {
		s.configure(fmt.Sprintf("[relay]\nserve = [%q]\n", hidden.id))
	}
	m.nft(2, "flush chain ip nat input")
	strays := m.count(0, "meta l4proto { tcp , udp } ip daddr != { 192.168.7.1 , 192.168.7.2 }")
	m.ip("-n %s route add 192.168.0.0/16 dev eth0", m.names[1])
	scans := m.count(1, "ip daddr 192.168.0.0/16")
	for i, h := range homes {
		m.run(i, h)
	}
	waitMesh(hidden, open)
	require.Equal(t, "relayed", open.pathTo(hidden))
	requireExchange(t, "vote", open, hidden)
	peers := open.run("peers", "--json").ok()
	require.Contains(t, peers, `"relayed"`)

	used := sentries[0]
	if !strings.Contains(peers, used.id+"/p2p-circuit") {
		used = sentries[1]
	}
	used.daemon.signal(syscall.SIGSTOP)
	eventually(t, "the peering has moved", func() bool {
		peers := hidden.run("peers", "--json").ok()
		return !strings.Contains(peers, used.id) && hidden.pathTo(open) == "relayed"
	})
	requireExchange(t, "vote", hidden, open)
	require.Contains(t, strings.Join(hidden.status().Warnings, "\n"), "only one sentry is left")
	used.kill()

	open.stop()
	require.NotContains(t, peers+readFile(t, open.dir, "data", "peers.json"), "192.168.7.100")
	require.NotContains(t, readFile(t, open.dir, "data", "identity"), "\xc0\xa8\x07\x64")
	require.Equal(t, "0", strays())
	require.Equal(t, "0", scans())
}

func TestValidatorsBehindNATsMeet(t *testing.T) {
	for flags, path := range map[string]string{"": "direct", "random": "relayed"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			m, homes := newInternet(t, 5), layoutHomes(t, 3, 2, 2)
			for i := range 2 {
				m.moveBehind(i, i, 3+i)
				m.route(3+i, flags)
			}
			for i, h := range homes {
				m.run(i, h)
			}
			waitMesh(homes[:2]...)
			eventually(t, "the path is "+path, func() bool { return homes[0].pathTo(homes[1]) == path && homes[1].pathTo(homes[0]) == path })
			requireExchange(t, "vote", homes[0], homes[1])
		})
	}
}

func TestAMachineWithOnlyIPv6IsReachableByDefault(t *testing.T) {
	t.Parallel()
	m := newMachines(t, 1)
	m.ip("-n %s addr flush dev eth0", m.names[0])
	m.ip("-n %s addr add 2001:db8::1/64 dev eth0 nodad", m.names[0])
	h := homeAt(t, filepath.Join(t.TempDir(), "home"))
	spawnCommand(t, nil, exec.Command("ip", "netns", "exec", m.names[0], binary, "init", "--home", h.dir, "--network", "e2e")).wait().ok()
	m.run(0, h)
	require.True(t, strings.HasPrefix(h.status().Addrs[0], "/ip6/2001:db8::1/udp/4747/quic-v1/"), h.status().Addrs)
}
