package e2e

import (
	"bytes"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const maxPayload = 16 << 20

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b)
	return b
}

// largestPayload is scaled down in a short run.
func largestPayload() []byte {
	if testing.Short() {
		return randomBytes(2 << 20)
	}
	return randomBytes(maxPayload)
}

func TestMessages(t *testing.T) {
	t.Parallel()
	v := startValidators(t, 3)
	a, b, c := v[0], v[1], v[2]
	stranger, _ := newKey(t)

	// Targets by name or key; this node, a repeat and a stranger are skipped.
	require.Equal(t, counts{5, 2, 0, 3, []string{}},
		a.broadcast("", "--to", a.key, "--to", b.name, "--to", c.key, "--to", b.key, "--to", stranger))
	for _, h := range v[1:] {
		require.Equal(t, []message{{a.key, "urgent", []byte{}}}, h.receive(1))
	}
	a.run("broadcast", "--to", b.name, "--to", "val9").fails(`"val9"`, "foggara validators")
	a.run("send", a.name).fails()
	a.run("send", stranger).fails()
	a.run("send", "ed25519:12").fails("key")

	// Messages wait in the daemon, and each receive takes no more than its count.
	require.Equal(t, counts{3000, 3000, 0, 0, []string{}}, a.broadcast(numbered("m", 1, 3000), "--lines", "--to", b.name))
	require.Equal(t, "m1\n", payloadLines(b.receive(1)))
	require.Equal(t, numbered("m", 2, 2501), payloadLines(b.receive(2500)))
	require.Equal(t, numbered("m", 2502, 2999), payloadLines(b.receive(498)))
	var short result
	eventually(t, "the last message comes", func() bool {
		short = b.run("receive", "--count", "2", "--timeout", "200ms")
		return short.stdout != ""
	})
	short.fails("1 of 2")
	require.Equal(t, "val0  urgent  m3000\n", short.stdout)
	require.Empty(t, b.run("receive", "--timeout", "50ms").ok())

	// Each lane has a consumer of its own.
	votes := b.spawn(nil, "receive", "--lane", "urgent", "--count", "2")
	c.pipe("a\x1b[2J\nb", "send", b.key).ok()
	votes.waitFor(`val2  urgent  a\x1b[2J\nb` + "\n")
	b.run("receive", "--count", "1").fails("lane")
	largest := largestPayload()
	a.run("send", b.name, writeFile(t, "block", string(largest)), "--lane", "bulk").ok()
	got := b.receive(1, "--lane", "bulk")[0]
	require.Equal(t, "bulk", got.Lane)
	require.True(t, bytes.Equal(largest, got.Payload))
	a.pipe(strings.Repeat("x", maxPayload+1), "broadcast").fails("16 MiB")
	c.pipe("done", "send", b.name).ok()
	require.Contains(t, votes.wait().ok(), "done")
}

func TestNoIntruderGetsAMessageThrough(t *testing.T) {
	t.Parallel()
	// The third validator never runs, so its key is there to be misused.
	v := newValidators(t, 3, quic)
	victim, honest, absent := v[0], v[1], v[2]
	victim.start()
	honest.start()
	network := readFile(t, honest.dir, "network.toml")
	member := func(network string) *home { return newHome(t, "--network-file", writeFile(t, "network.toml", network)) }

	unbound := member(network)

	// The right key, validly bound, but on a network of another name.
	foreign := member(strings.Replace(network, "e2e", "other", 1))
	foreign.run("bind", "--key", absent.keyFile).ok()

	// The same node and binding, moved over to this network.
	replayed := member(network)
	copyFile(t, foreign, replayed, nodeKeyFile)
	copyFile(t, foreign, replayed, bindingFile)

	// The validator's real binding, under another peer ID.
	thief := member(network)
	copyFile(t, absent, thief, bindingFile)

	// A valid binding for a key that is in the set only in this node's opinion.
	outsiderKey, outsiderFile := newKey(t)
	outsider := member(strings.Replace(network, absent.key, outsiderKey, 1))
	outsider.run("bind", "--key", outsiderFile).ok()

	for _, h := range []*home{unbound, replayed, thief} {
		h.start().run("connect", victim.addr()).ok()
		h.pipe("intrusion", "broadcast").fails("bind")
		h.pipe("intrusion", "send", victim.key).fails()
		h.stop()
	}
	foreign.start().run("connect", victim.addr()).fails("network", "e2e", "other")
	outsider.start().run("connect", victim.addr()).ok()
	eventually(t, "the outsider has been refused", func() bool {
		_, reason := outsider.validatorState(victim.key)
		return strings.Contains(reason, "set")
	})
	for _, h := range []*home{foreign, outsider} {
		require.Zero(t, h.broadcast("intrusion").Delivered)
		h.pipe("intrusion", "send", victim.key).fails()
	}

	honest.waitState(victim.key, "reachable")
	honest.pipe("vote", "send", victim.name).ok()
	require.Equal(t, []message{{honest.key, "urgent", []byte("vote")}}, victim.receive(1))
	require.Empty(t, victim.run("receive", "--timeout", "200ms").ok())
	require.Equal(t, 1, victim.status().ReachableValidators)
	state, _ := victim.validatorState(absent.key)
	require.Equal(t, "unknown", state)
}
