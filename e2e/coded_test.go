package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCodedMessages(t *testing.T) {
	t.Parallel()
	v := startValidators(t, 4)
	a, b := v[0], v[1]
	receive := func(h *home) message {
		return decode[message](h.run("receive", "--coded", "--count", "1", "--timeout", "1m", "--json"))
	}

	block := randomBytes(1 << 20)
	require.Equal(t, counts{4, 3, 0, 1, []string{}}, a.broadcast("", "--coded", writeFile(t, "block", string(block))))
	for _, h := range v[1:] {
		got := receive(h)
		require.Equal(t, []string{a.key, "coded"}, []string{got.From, got.Lane})
		require.True(t, bytes.Equal(block, got.Payload))
	}

	// They are apart from the lanes, and each receive takes no more than its count.
	require.Equal(t, counts{8, 6, 0, 2, []string{}}, a.broadcast("same\x1b\nsame\x1b\n", "--coded", "--lines"))
	require.Equal(t, "same\x1b", string(receive(b).Payload))
	require.Empty(t, b.run("receive", "--timeout", "50ms").ok())
	require.Equal(t, "val0  coded   same\\x1b\n", b.run("receive", "--coded", "--count", "1", "--timeout", "1m").ok())
	b.run("receive", "--coded", "--count", "1", "--timeout", "50ms").fails("0 of 1")

	a.run("broadcast", "--coded", "--to", b.name).fails("--to", "whole set")
	a.run("broadcast", "--coded", "--lane", "bulk").fails("--lane")
	a.run("receive", "--coded", "--lane", "bulk").fails("--lane")
	a.run("receive", "--coded", "--channel", "votes").fails("--channel")
	require.NotContains(t, a.run("channels").ok(), "votes")
	huge := filepath.Join(t.TempDir(), "huge")
	require.NoError(t, os.WriteFile(huge, make([]byte, maxPayload+1), 0o600))
	a.run("broadcast", "--coded", huge).fails("16", "coded.max_payload")
}
