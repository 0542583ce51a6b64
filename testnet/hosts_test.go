package testnet

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestInitDealsNodesOutToHosts(t *testing.T) {
	dir := t.TempDir()
	homes, err := Init(dir, Layout{Validators: 4, Followers: 1, Hosts: []string{"192.0.2.1", " Node.Example.org:5000", "[2001:db8::1]"}})
	require.NoError(t, err)
	for i, want := range []string{
		"/ip4/192.0.2.1/udp/4747", "/dns4/node.example.org/udp/5000", "/ip6/2001:db8::1/udp/4747",
		"/ip4/192.0.2.1/udp/4748", "/dns4/node.example.org/udp/5001",
	} {
		require.Equal(t, want+"/quic-v1/p2p/"+homes[i].ID.String(), homes[i].Addrs[0].String())
		config, err := os.ReadFile(filepath.Join(homes[i].Dir, "config.toml"))
		require.NoError(t, err)
		require.Contains(t, string(config), want)
	}
	_, err = New(Config{Dir: dir, Loopback: true})
	require.ErrorContains(t, err, "another host")
}

func TestHostNameMayStartWithADigit(t *testing.T) {
	p, err := parseHost("3f2a9c1b")
	require.NoError(t, err)
	require.Equal(t, "/dns4/3f2a9c1b", p.host)
}

func TestBadHostsWriteNothing(t *testing.T) {
	for _, hosts := range [][]string{
		{""}, {"0.0.0.0"}, {"192.0.2.300"}, {"192.0.2.1."}, {"4747"}, {"a/b"}, {"http://a"}, {"a:0"}, {"a:65535"}, {"a:1", "a:1"}, {"a", "b", "c"},
	} {
		dir := filepath.Join(t.TempDir(), "net")
		_, err := Init(dir, Layout{Validators: 2, Hosts: hosts})
		require.ErrorContains(t, err, "host", "%q", hosts)
		require.NoDirExists(t, dir)
	}
}

func FuzzParseHost(f *testing.F) {
	for _, seed := range []string{"localhost", "a.example.org.:80", "[::1]:9", "::ffff:192.0.2.1", "fe80::1%eth0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, host string) {
		if p, err := parseHost(host); err == nil {
			require.Len(t, p.addrs(p.host)[0], 3, "a host adds exactly one component")
		}
	})
}
