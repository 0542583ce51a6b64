package node

import (
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/heads"
)

// documentedMetrics returns the names in the manual's table of metrics and in its alerts.
func documentedMetrics(t *testing.T, manual string) (names []string) {
	_, rest, _ := strings.Cut(manual, "### Metrics")
	table, alerts, found := strings.Cut(rest, "### Alerts")
	require.True(t, found)
	for _, cell := range regexp.MustCompile("(?m)^\\| `[^|]+").FindAllString(table, -1) {
		names = append(names, regexp.MustCompile(`\w+`).FindAllString(cell, -1)...)
	}
	require.NotEmpty(t, names)
	for _, m := range regexp.MustCompile(`foggara_(\w+)`).FindAllStringSubmatch(alerts, -1) {
		names = append(names, m[1])
	}
	return names
}

// dashboardMetrics returns the names in the dashboard's queries, each of which has a selector.
func dashboardMetrics(t *testing.T) (names []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, "../deploy/grafana-dashboard.json")), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			found := regexp.MustCompile(`(\w+){`).FindAllStringSubmatch(target.Expr, -1)
			require.NotEmpty(t, found, target.Expr)
			for _, m := range found {
				names = append(names, m[1])
			}
		}
	}
	require.NotEmpty(t, names)
	return names
}

func TestMetricsAndReadiness(t *testing.T) {
	network, keys := newNetwork(t, 3)
	network.Validators[1].Name = "a \"name\"\n"
	key, id := newNodeKey(t)
	network.Logs = []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{id}}}
	a := start(t, Config{Network: network, NodeKey: key, Signer: keys[0], Listen: loopback(), HTTP: "127.0.0.1:0", Secrets: []Secret{NewSecret()}})
	expect := func(n *Node, path string, status int, part string) {
		t.Helper()
		got, body := get(t, n, path)
		require.Equal(t, status, got, body)
		require.Contains(t, body, part)
	}
	expect(a, "/healthz", http.StatusOK, "ok")
	expect(a, "/readyz", http.StatusServiceUnavailable, "0 validators are reachable")
	expect(a, "/readyz?validators=0", http.StatusOK, "ok")
	expect(a, "/readyz?validators=many", http.StatusBadRequest, "whole number")
	expect(a, "/debug/pprof/heap", http.StatusNotFound, "")

	b := start(t, Config{Secrets: a.Secrets(), Join: a.Addrs()[0], Signer: keys[1], Listen: loopback(), HTTP: "127.0.0.1:0", Pprof: true})
	awaitMesh(t, patience, a, b)
	expect(a, "/readyz", http.StatusOK, "ok")
	expect(a, "/readyz?validators=2", http.StatusServiceUnavailable, "2 are needed")
	expect(b, "/debug/pprof/goroutine?debug=1", http.StatusOK, "goroutine profile")
	expect(b, "/debug/pprof/profile?seconds=0", http.StatusOK, "\x1f\x8b")

	expiring := &peerstore.Binding{Network: network.Name, Peer: id, Serial: a.Identity().NextSerial(keys[0].Key()), Expiry: time.Now().Add(time.Hour)}
	require.NoError(t, expiring.Sign(keys[0]))
	require.NoError(t, a.SetBinding(expiring))
	_, err := a.Broadcaster().BroadcastToValidators(t.Context(), broadcast.Message{Payload: []byte("vote")}, a.Broadcaster().Targets())
	require.NoError(t, err)
	_, err = a.Broadcaster().OpenChannel(broadcast.ChannelConfig{Name: "votes"})
	require.NoError(t, err)
	blocks, err := a.Logs().Log("blocks")
	require.NoError(t, err)
	_, err = blocks.Append(t.Context(), []byte("one"), []byte("two"))
	require.NoError(t, err)

	_, err = a.Heads().Join("dag", heads.WithValidator(func(heads.Announcement) error { return errors.New("unwanted") }))
	require.NoError(t, err)
	dag, err := b.Heads().Join("dag")
	require.NoError(t, err)
	require.NoError(t, dag.Announce([]byte("tip")))

	manual := readFile(t, "../docs/operations.md")
	var exported, all []string
	for n, lines := range map[*Node][]string{
		a: {
			`validators 3`, `secret_connections{secret="` + a.Secrets()[0].ID() + `"} [1-9]`, `validators_reachable 1`, `binding_valid 1`, `members 1`,
			`protocol_bytes_total{direction="out",protocol="/foggara/lane/1"} [1-9]\d*`,
			`validator_reachable{name="v2",.*} 0`, `validator_rtt_seconds{name="a \\"name\\"\\n",.*} .*[1-9].*`,
			`sent_messages_total{lane="urgent",name="a .*} 1`, `queue_bytes{lane="urgent",name="a .*} 0`,
			`messages_dropped_total{reason="not_found"} 1`, `heads_dropped_total{reason="rejected",topic="dag"} [1-9]\d*`,
			`log_writer{log="blocks"} 1`, `log_confirmed_lsn{log="blocks"} 2`, `log_slots{log="blocks"} 1`,
			`log_slot_lag_records{follower="` + b.ID().String() + `",log="blocks"} 0`,
		},
		b: {
			`inbox_bytes{lane="urgent",name="v0",.*} [1-9]\d*`, `messages_dropped_total{reason="not_found"} 0`,
			`log_applied_lsn{log="blocks"} 2`, `log_lag_records{log="blocks"} 0`, `log_state{log="blocks",state="ok"} 1`,
		},
	} {
		var body string
		for _, line := range lines {
			hosttest.Eventually(t, patience, line, func() bool {
				_, body = get(t, n, "/metrics")
				return regexp.MustCompile(`(?m)^foggara_` + line + `$`).MatchString(body)
			})
		}
		for _, m := range regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(body, -1) {
			all = append(all, m[1])
		}
		for _, m := range regexp.MustCompile(`# TYPE foggara_(\w+)`).FindAllStringSubmatch(body, -1) {
			require.True(t, strings.Contains(manual, "`"+m[1]+"`"), "%s is not in the manual", m[1])
			exported = append(exported, m[1])
		}
	}
	require.Subset(t, exported, documentedMetrics(t, manual))

	require.Subset(t, all, dashboardMetrics(t))

	require.NoError(t, a.Close())
	hosttest.Eventually(t, patience, "a lone node is not ready", func() bool {
		_, body := get(t, b, "/readyz?validators=0")
		return body == "no peer is connected\n"
	})
}
