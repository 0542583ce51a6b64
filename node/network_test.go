package node

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/cascade"
)

func TestNetworkFile(t *testing.T) {
	n, err := LoadNetwork("testdata/network.toml")
	require.NoError(t, err)
	require.Equal(t, "demo", n.Name)
	require.Equal(t, addrs("/dns4/seed.example.org/udp/4747/quic-v1/p2p/"+somePeer), n.Bootstrap)
	require.Equal(t, someKey, n.Validators[0].Key.String())
	require.Equal(t, somePeer, n.Validators[1].Peer.String())
	require.True(t, n.Logs[0].Shared)
	require.Equal(t, cascade.Retirement{Writer: n.Logs[0].Writers[1], LSN: 900, Digest: cascade.Digest{0: 0xab, 31: 1}}, n.Logs[0].Retired[0])
	require.Equal(t, "7cae4b55f6b6346c92e251221153d540", n.Fingerprint(), "people have written it down")

	data := readFile(t, "testdata/network.toml")
	for _, same := range []string{
		"\ufeff" + strings.ReplaceAll(data, "\n", "\r\n"),
		strings.ReplaceAll(data, someKey, " "+strings.ToUpper(someKey)),
		strings.ReplaceAll(data, "name =", "\n# a note\nName ="),
	} {
		other, err := ParseNetwork([]byte(same))
		require.NoError(t, err)
		require.Equal(t, n, other)
	}
	for _, change := range [][2]string{{"demo", "dem0"}, {"4747", "4748"}, {"val0", "val9"}, {"true", "false"}, {"900", "901"}} {
		other, err := ParseNetwork([]byte(strings.Replace(data, change[0], change[1], 1)))
		require.NoError(t, err)
		require.NotEqual(t, n.Fingerprint(), other.Fingerprint(), change)
	}
}

func TestNetworkFileMistakes(t *testing.T) {
	const name, validator, log = "name = 'n'\n", "[[validators]]\nkey = '" + someKey + "'\n", "[[logs]]\nname = 'l'\nwriters = ['" + somePeer + "']\n"
	for data, want := range map[string]string{
		"":                                    `^network.toml: the network has no name`,
		"\nname = 'n '":                       `:2: .*no space at either end`,
		name + "bootstrap = [\n'1.2.3.4']":    `:3: "1.2.3.4" is not a multiaddr .*write it as /dns4/HOST`,
		name + "bootstrap = ['/dns/a/tcp/1']": `:2: .* names no peer`,
		name + "[[validators]]\nname = 'a'":   `:2: this validator has no key`,
		name + "[[validators]]\nkey = 'ed25519:00'":                       `:3: invalid validator key`,
		name + validator + "peer = 'x'":                                   `:4: "x" is not a peer ID`,
		name + validator + validator:                                      `:4: .*same key`,
		name + validator + "bootstrap = []":                               `:4: .*move bootstrap above the first \[table\]`,
		name + "[[logs]]\nname = '../x'":                                  `:2: .*log name`,
		name + "[[logs]]\nname = 'l'":                                     `:2: .*0 writers`,
		name + log + log:                                                  `:5: log "l" is listed twice`,
		name + log + "[[logs.retired]]\nwriter = '" + somePeer + "'":      `:5: a retired writer needs lsn`,
		name + log + "retired = [{writer = '" + somePeer + "', lsn = 5}]": `:5: a retired writer needs digest`,
	} {
		_, err := ParseNetwork([]byte(data))
		require.Error(t, err, data)
		require.Regexp(t, want, err.Error())
	}
}

func FuzzParseNetwork(f *testing.F) {
	f.Add([]byte(readFile(f, "testdata/network.toml")))
	f.Fuzz(func(t *testing.T, data []byte) {
		n, err := ParseNetwork(data)
		if err != nil {
			require.Regexp(t, oneLine, err.Error())
			return
		}
		written, err := n.Marshal()
		require.NoError(t, err)
		again, err := ParseNetwork(written)
		require.NoError(t, err)
		require.Equal(t, n, again)
	})
}
