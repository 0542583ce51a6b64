package node

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/coded"
	"github.com/foggara/foggara/protocols/gossip"
	"github.com/foggara/foggara/protocols/heads"
)

const (
	somePeer = "12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN"
	someKey  = "ed25519:d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"
)

func TestEverySettingReachesTheConfig(t *testing.T) {
	s, err := parseSettings(configName, []byte(readFile(t, "testdata/config.toml")))
	require.NoError(t, err)
	cfg := settings{Config: Config{Control: true}}.over(*s).Config
	trusted, err := parsePeerID(somePeer)
	require.NoError(t, err)
	require.Equal(t, Config{
		Listen:    addrs("/ip4/127.0.0.1/udp/0/quic-v1"),
		Announce:  addrs("/dns4/node.example.org/udp/4747/quic-v1"),
		Bootstrap: addrs("/ip4/127.0.0.1/tcp/4747/p2p/" + somePeer),
		Sentries:  addrs("/ip4/127.0.0.1/tcp/4748/p2p/" + somePeer), Serve: []peer.ID{trusted}, NoRelay: true,
		MaxPeers: 100, Trusted: []peer.ID{trusted}, NoDHT: true, PreferTCP: true,
		NoFollow: true, SkipLogs: []string{"traces"}, RetainBytes: 10e9, Memory: 256 << 20, Grace: time.Minute,
		Broadcast: broadcast.Config{
			QueueMessages: 1000, QueueBytes: 16 << 20, InboxBytes: 1 << 20, RateLimit: 500,
			Heartbeat: time.Second, Timeout: 5 * time.Second, FlushTimeout: 500 * time.Millisecond,
		},
		Coded: coded.Config{MaxPayload: 32 << 20, InboxBytes: 128 << 20},
		Heads: heads.ServiceConfig{
			MaxTopics: 10, MaxOrigins: 200, MaxBytes: 2 << 20, Fanout: 4, TTL: 5, SeenIDs: 300,
			AnnounceInterval: 200 * time.Millisecond, RepairInterval: 6 * time.Second,
		},
		Cascade: cascade.Config{MaxFollowers: 8, MaxAbsentSlots: 32, LagCap: 2 << 30, SlotExpiry: 48 * time.Hour, Timeout: 9 * time.Second, MaxSnapshots: 3, NoSnapshots: true},
		Gossip:  gossip.Config{NoRelay: true, Rate: 1 << 20}, WebSocket: WebSocketConfig{CertFile: "cert.pem", KeyFile: "key.pem", CAFile: "ca.pem"},
		Control: true, ControlTCP: "127.0.0.1:4748", HTTP: "127.0.0.1:9747", Pprof: true,
	}, cfg)
	require.Equal(t, Logging{Level: "warn", Format: "json"}, s.logging)

	own := settings{Config: Config{MaxPeers: 7, Listen: loopback()}}.over(*s)
	require.Equal(t, 7, own.MaxPeers)
	require.Equal(t, loopback(), own.Listen)
	require.Empty(t, own.ControlTCP, "an embedded node opens no control port unasked")
}

func TestSettingsMistakes(t *testing.T) {
	for data, want := range map[string]string{
		"lisen = []":                                   `^config.toml:1: unknown key "lisen": .* listen,`,
		"listen = '/ip4/0.0.0.0/tcp/1'":                `:1: listen has the wrong type: write a list`,
		"listen = [\n'0.0.0.0:4747']":                  `:2: .* is not a multiaddr`,
		"listen = ['/dns4/a/tcp/1']":                   `:1: .*put a DNS name under announce`,
		"listen = ['/ip4/0.0.0.0']":                    `:1: .*has no port`,
		"announce = ['/ip4/0.0.0.0/tcp/1']":            `:1: nobody can dial`,
		"[peers]\nmax = 0":                             `:2: peers.max is 0: write a number from 1`,
		"[identity]\ngrace = 30":                       `:2: identity.grace is "30": write a time above zero with its unit`,
		"[identity]\ngrace = ''":                       `:2: identity.grace is "": write a time`,
		"[messages]\nheartbeat = '5s'\ntimeout = '7s'": `:3: .*too short to work: write 15s or more`,
		"[messages]\nqueue_bytes = 32":                 `:2: .*only 32 bytes.*add a unit`,
		"[messages]\nqueue_bytes = '1,5 MB'":           `:2: .*whole number of bytes`,
		"[logs]\nlag_cap = '99999999999999TiB'":        `:2: .*whole number of bytes`,
		"[control]\nlisten = '127.0.0.1:1'":            `:2: .*add token_file`,
		"[http]\nlisten = '9747'":                      `:2: .*not a host and a port`,
		"[http]\npprof = true":                         `:2: pprof needs the HTTP listener`,
		"[logging]\nformat = 'xml'":                    `:2: .*use text or json`,
	} {
		_, err := parseSettings(configName, []byte(data))
		require.Error(t, err, data)
		require.Regexp(t, want, err.Error())
	}
}

func TestEverySettingIsDocumented(t *testing.T) {
	manual, example := readFile(t, "../docs/configuration.md"), readFile(t, "testdata/config.toml")
	for _, s := range new(settings).table() {
		require.True(t, strings.Contains(manual, "| `"+s.key+"` |"), "%s is not in the manual", s.key)
		require.Contains(t, example, "\n"+s.key[strings.LastIndex(s.key, ".")+1:]+" = ")
	}
}

var oneLine = regexp.MustCompile(`^(network|config)\.toml[^\n\r\x1b]*$`)

func FuzzParseSettings(f *testing.F) {
	f.Add([]byte(readFile(f, "testdata/config.toml")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := parseSettings(configName, data); err != nil {
			require.Regexp(t, oneLine, err.Error())
		} else {
			require.NoError(t, s.check())
		}
	})
}
