package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChannels(t *testing.T) {
	t.Parallel()
	v := startValidators(t, 2)
	a, b := v[0], v[1]
	requireShape(t, a.run("channels", "--json"), `{"channels": []}`)

	// A message waits at its sender until the target opens the channel.
	a.pipe("aye", "send", b.name, "--channel", "votes").ok()
	require.Regexp(t, `votes +urgent +1 +16MiB +1 +0 +1 +0\n`, a.run("channels").ok())
	require.Equal(t, "val0  votes   aye\n", b.run("receive", "--channel", "votes", "--count", "1").ok())
	require.Empty(t, b.run("receive", "--timeout", "50ms").ok(), "the lanes have nothing")
	a.run("send", b.name, "--channel", "votes", "--lane", "bulk").fails("urgent lane")
	a.run("send", b.name, "--channel", "no good").fails("letters")
	a.run("receive", "--channel", "").fails("--channel is empty")

	open := strings.Fields("channels open parts --lane bulk --weight 10 --max-message 1KiB --queue-messages 2 --json")
	for range 2 {
		requireShape(t, a.run(open...), `{"name": "parts", "lane": "bulk", "weight": 0, "maxMessageBytes": 0}`)
	}
	a.run("channels", "open", "parts", "--lane", "bulk", "--weight", "2").fails("other settings")
	a.pipe(strings.Repeat("x", 1025), "send", b.name, "--channel", "parts").fails("too large", "1024")
	require.Equal(t, counts{3, 2, 1, 0, []string{b.key}}, a.broadcast("1\n2\n3\n", "--lines", "--channel", "parts", "--to", b.name))
	waiting := a.spawn(strings.NewReader("4"), "send", b.name, "--channel", "parts", "--wait")
	require.Equal(t, "1\n2\n4\n", payloadLines(b.receive(3, "--channel", "parts", "--lane", "bulk")))
	waiting.wait().ok()
	a.run("channels", "close", "parts").ok()
	a.run("channels", "close", "parts").fails("no channel")

	a.run("validators", "wait", "--quorum").ok()
	require.Contains(t, a.run("status").ok(), "100.0% is reachable")
	a.run("validators", "disconnect", a.name).fails("own key")
	a.run("validators", "disconnect", b.name, "--for", "1h", "--reason", "bad votes").ok()
	b.waitReason(a.key, "bad votes")
	a.run("validators", "wait", "--quorum", "--timeout", "50ms").fails("held off")
	require.Contains(t, a.run("status", "--json").ok(), `"reachableWeight":1,"totalWeight":2,"reachableShare":0.5`)
	a.run("validators", "disconnect", b.name).ok()
	waitMesh(a, b)
}
