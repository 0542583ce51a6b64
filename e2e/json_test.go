package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireShape requires one JSON object on one line, with no null anywhere and
// at least the fields of shape. There, 0 stands for a number, a string for a
// pattern, and a list for a list of its one element's shape, or for an empty list.
func requireShape(t *testing.T, r result, shape string) {
	t.Helper()
	require.Regexp(t, `^\{[^\n]*\}\n$`, r.ok(), r.command)
	require.NotRegexp(t, `[:,\[]null`, r.stdout, r.command)
	var want any
	require.NoError(t, json.Unmarshal([]byte(shape), &want))
	matchShape(t, want, decode[any](r), r.command+": ")
}

func matchShape(t *testing.T, want, got any, path string) {
	t.Helper()
	require.IsType(t, want, got, path)
	switch want := want.(type) {
	case string:
		require.Regexp(t, "^"+want+"$", got, path)
	case map[string]any:
		for field := range want {
			matchShape(t, want[field], got.(map[string]any)[field], path+"."+field)
		}
	case []any:
		require.Equal(t, len(want) > 0, len(got.([]any)) > 0, "%s is %v", path, got)
		for i, element := range got.([]any) {
			matchShape(t, want[0], element, fmt.Sprintf("%s[%d]", path, i))
		}
	}
}

func TestJSONShapes(t *testing.T) {
	t.Parallel()
	patterns := strings.NewReplacer("ID", `12D3KooW\\w{44}`, "KEY", "ed25519:[0-9a-f]{64}", "DIGEST", "[0-9a-f]{64}")
	check := func(h *home, line, shape string) {
		t.Helper()
		requireShape(t, h.run(append(strings.Fields(line), "--json")...), patterns.Replace(shape))
	}

	// A node with nothing to report still has every field.
	lone := newHome(t, "--network", "e2e")
	check(lone, "init", `{"peerId": "ID", "validator": ""}`)
	check(lone, "id", `{"peerId": "ID", "validator": ""}`)
	check(lone, "version", `{"version": ".+"}`)
	lone.start("--json")
	lone.daemon.waitFor("\n")
	require.Equal(t, []string{lone.addr()}, decodeLines[nodeStatus](t, lone.daemon.stdout.String())[0].Addrs)
	check(lone, "status", `{"peerId": "ID", "network": "e2e", "addrs": ["/ip4/.+/p2p/ID"], "validator": "", "reachableValidators": 0, "warnings": []}`)
	check(lone, "peers", `{"peers": []}`)
	check(lone, "validators", `{"validators": []}`)
	check(lone, "log list", `{"logs": []}`)
	const position = `"term": 0, "first": 0, "applied": 0, "confirmed": 0, "digest": "DIGEST"`
	check(lone, "log create blocks", `{"name": "blocks"}`)
	check(lone, "log status blocks", `{"role": "writer", "state": "ok", `+position+`, "feeder": "", "slots": []}`)
	check(lone, "log append blocks --whole", `{"bookmark": "1:1"}`)
	check(lone, "log read blocks", `{"lsn": 0, "term": 0, "payload": ""}`)

	v := startValidators(t, 2)
	a, b := v[0], v[1]
	check(a, "id", `{"peerId": "ID", "validator": "KEY"}`)
	check(a, "status", `{"validator": "KEY", "reachableValidators": 0}`)
	check(a, "peers", `{"peers": [{"peerId": "ID", "addr": "/ip4/127.0.0.1/.+"}]}`)
	check(a, "validators", `{"validators": [{"key": "KEY", "peerId": "ID", "state": "(self|reachable)", "reason": ""}]}`)
	check(a, "broadcast", `{"attempted": 0, "delivered": 0, "failed": 0, "skipped": 0, "failedValidators": []}`)
	check(b, "receive --count 1", `{"from": "KEY", "lane": "urgent", "payload": ""}`)
	check(a, "send val1 --lane bulk "+writeFile(t, "payload", "\xfb\xff"), `{"to": "KEY"}`)
	check(b, "receive --count 1", `{"from": "KEY", "lane": "bulk", "payload": "[+]/8="}`)

	check(a, "connect "+lone.addr(), `{"peerId": "ID"}`)
	check(a, "log follow blocks --wait --writer "+lone.id+" --from "+lone.addr(), `{"state": "ok"}`)
	check(a, "log list", `{"logs": [{"name": "blocks", "role": "follower", "state": "ok", `+position+`, "feeder": "ID", "slots": []}]}`)
	check(lone, "log status blocks", `{"slots": [{"peerId": "ID", "applied": 0, "confirmed": 0}]}`)
	check(a, "log verify blocks", `{"digest": "DIGEST"}`)
	check(a, "log prune blocks --to 1", `{"first": 0, "freedBytes": 0, "heldBy": ""}`)
}
