package cli

import (
	"encoding/hex"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
)

// bindBench is a directory with two validators' keys, a.pem and b.pem, and a
// home of their network that has no daemon.
type bindBench struct {
	t    *testing.T
	home *node.Home
	a    peerstore.Key
}

func newBindBench(t *testing.T, scheme string) *bindBench {
	t.Chdir(t.TempDir())
	t.Setenv("FOGGARA_HOME", "home")
	b := &bindBench{t: t}
	network := &node.Network{Name: "test"}
	for _, name := range []string{"a", "b"} {
		key, err := peerstore.ParseKey(b.ok("key gen --scheme " + scheme + " --out " + name + ".pem"))
		require.NoError(t, err)
		network.Validators = append(network.Validators, peerstore.Validator{Key: key, Name: name})
	}
	var err error
	b.home, err = node.InitHome("home", node.InitOptions{Network: network})
	require.NoError(t, err)
	b.a = network.Validators[0].Key
	return b
}

func (b *bindBench) ok(line string) string {
	b.t.Helper()
	stdout, stderr, code := invoke(b.t, strings.Fields(line)...)
	require.Zero(b.t, code, "%s: %s", line, stderr)
	return stdout
}

func (b *bindBench) fails(line, want string) {
	b.t.Helper()
	stdout, stderr, code := invoke(b.t, strings.Fields(line)...)
	require.Equal(b.t, 1, code, line)
	require.Empty(b.t, stdout, line)
	require.Regexp(b.t, `^foggara: [^\n]+\n$`, stderr, line)
	require.Contains(b.t, stderr, want, line)
}

func (b *bindBench) read(path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(b.t, err)
	return data
}

func (b *bindBench) write(path string, data []byte) {
	require.NoError(b.t, os.WriteFile(path, data, 0o600))
}

func (b *bindBench) requireClaims(want peerstore.Key) {
	b.t.Helper()
	got, err := b.home.Validator()
	require.NoError(b.t, err)
	require.Equal(b.t, want, got)
}

func TestABindMistakeChangesNothing(t *testing.T) {
	b := newBindBench(t, "ed25519")
	b.ok("bind request --validator b --out old")
	b.ok("bind sign old --key b.pem --out old.sig")
	b.ok("bind --key b.pem")
	b.ok("bind --key a.pem")
	b.ok("bind request --validator a --out req")
	b.write("public", []byte(b.a.String()))
	b.write("vote", []byte("\x08\x02 a vote, as it might be"))
	for name, change := range map[string]func(*peerstore.Binding){
		"expired": func(r *peerstore.Binding) { r.Expiry = time.Now().Add(-time.Hour) },
		"foreign": func(r *peerstore.Binding) { r.Network = "other" },
		"last":    func(r *peerstore.Binding) { r.Serial = math.MaxUint64 },
	} {
		request, err := peerstore.ParseBindingRequest(b.read("req"))
		require.NoError(t, err)
		change(request)
		b.write(name, request.SignedBytes())
	}
	b.ok("bind sign expired --key a.pem --out expired.sig")
	b.ok("bind sign foreign --key a.pem --out foreign.sig")

	key, nodeKey, saved := b.read("a.pem"), b.read("home/node.key"), b.read("home/binding.json")
	for line, want := range map[string]string{
		"bind":                                           "give one of --key FILE and --pinned KEY",
		"bind --key a.pem --pinned a":                    "give one of",
		"bind --pinned a --valid 1h":                     "go with --key",
		"bind --pinned b":                                "not pinned to this node",
		"bind --pinned nobody":                           `no validator is named "nobody"`,
		"bind --key a.pem --valid 0s":                    "positive duration",
		"bind --key a.pem --valid 1h --revoke":           "cannot expire",
		"bind --key public":                              "only a public key",
		"bind --key a.pem --home absent":                 "foggara init",
		"bind request --out req":                         "--validator is needed",
		"bind request --validator a --out home/node.key": "never overwritten",
		"bind sign req --key a.pem --out a.pem":          "never overwritten",
		"bind sign req --key b.pem --out sig":            "sign with that key",
		"bind sign vote --key a.pem --out sig":           "is not a request",
		"bind sign last --key a.pem --out sig":           "highest serial",
		"bind attach req old.sig":                        "does not verify",
		"bind attach old.sig old":                        "is not a request",
		"bind attach old old.sig":                        "superseded",
		"bind attach expired expired.sig":                "expired",
		"bind attach foreign foreign.sig":                `is for network "other"`,
		"key gen --out a.pem":                            "never overwritten",
		"key gen --out c.pem --scheme rsa":               "the known ones are",
		"key gen":                                        "--out is needed",
		"validators":                                     "foggara run",
		"validators wait --timeout -1s":                  "negative",
	} {
		b.fails(line, want)
	}
	require.Equal(t, [][]byte{key, nodeKey, saved}, [][]byte{b.read("a.pem"), b.read("home/node.key"), b.read("home/binding.json")})
	require.NoFileExists(t, "sig")
	require.NoDirExists(t, "absent")
}

func TestLikelySlipsSucceedWithAWarning(t *testing.T) {
	b := newBindBench(t, "ed25519")
	_, stderr, code := invoke(t, "bind", "--pinned", "sr25519:01")
	require.Zero(t, code, stderr)
	require.Contains(t, stderr, "does not count yet")
	b.ok("key gen --out outsider.pem")
	b.write("hex", []byte(hex.EncodeToString(b.a.Bytes())))
	for line, want := range map[string]string{
		"bind --key a.pem":                         "^$",
		"bind --key outsider.pem":                  "not in this node's validator set",
		"bind --key b.pem --revoke":                "No daemon is running",
		"bind request --validator sr:01 --out req": "others need a pin",
		"key show hex --scheme ed25519":            "read as a secret",
	} {
		_, stderr, code := invoke(t, strings.Fields(line)...)
		require.Zero(t, code, "%s: %s", line, stderr)
		require.Regexp(t, want, stderr, line)
	}
}
