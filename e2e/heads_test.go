package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// originHeads is a line of heads show --json.
type originHeads struct {
	Origin    string
	Timestamp uint64
	Heads     []string
}

func (h *home) heads(topic string) []originHeads {
	h.t.Helper()
	return decodeLines[originHeads](h.t, h.run("heads", "show", topic, "--json").ok())
}

func (h *home) topics() []string {
	h.t.Helper()
	var names []string
	for _, t := range decode[struct{ Topics []struct{ Topic string } }](h.run("heads", "topics", "--json")).Topics {
		names = append(names, t.Topic)
	}
	return names
}

func TestHeadsReachALateJoinerAfterTheOriginHasGone(t *testing.T) {
	t.Parallel()
	relay := newHome(t, "--network", "e2e").start()
	origin := newHome(t, "--network", "e2e", "--bootstrap", relay.addr()).start()
	require.Empty(t, relay.run("heads", "show", "dag").ok())

	watch := relay.spawn(nil, "heads", "watch", "dag", "--count", "2", "--json")
	first := decode[originHeads](origin.run("heads", "announce", "dag", "0xAB", "--json"))
	require.Equal(t, originHeads{origin.id, first.Timestamp, []string{"ab"}}, first)
	watch.waitFor(`"ab"`)
	origin.run("heads", "announce", "dag", "ff00", "bafkqaalb", "FF00").ok()
	second := originHeads{origin.id, first.Timestamp + 1, []string{"0155000161", "ff00"}}
	require.Equal(t, []originHeads{second}, origin.heads("dag"))
	require.Equal(t, []originHeads{first, second}, decodeLines[originHeads](t, watch.wait().ok()))

	// The relay is back in the topic after a restart, without being asked.
	relay.stop()
	relay.start().run("connect", origin.addr()).ok()
	eventually(t, "the relay holds the heads again", func() bool {
		return strings.Contains(relay.run("heads", "topics", "--json").ok(), `"origins":1`)
	})
	origin.kill()

	late := newHome(t, "--network", "e2e", "--bootstrap", relay.addr()).start()
	line := fmt.Sprintf("%s  %d  0155000161 ff00\n", origin.id, second.Timestamp)
	require.Equal(t, line, late.run("heads", "watch", "dag", "--count", "1").ok())
	require.Equal(t, line, late.run("heads", "show", "dag").ok())

	origin.start().run("heads", "announce", "dag", "--none").ok()
	eventually(t, "the heads are withdrawn", func() bool {
		return strings.Contains(late.run("heads", "show", "dag", "--json").ok(), `"heads":[]`)
	})
}

func TestHeadsFindEachOtherThroughADaemonOffTheTopic(t *testing.T) {
	t.Parallel()
	between := newHome(t, "--network", "e2e").start()
	a := newHome(t, "--network", "e2e", "--bootstrap", between.addr())
	b := newHome(t, "--network", "e2e", "--bootstrap", between.addr())
	startAll(a, b)
	announced := decode[originHeads](a.run("heads", "announce", "side", "01", "--json"))
	require.Equal(t, announced, decode[originHeads](b.run("heads", "watch", "side", "--count", "1", "--json")))
	require.Empty(t, between.topics())
}

func TestHeadsCommandsRefuseMistakes(t *testing.T) {
	t.Parallel()
	h := newHome(t, "--network", "e2e")
	h.run("heads", "show", "dag").fails("foggara run")
	h.run("heads", "watch", "dag").fails("foggara run")
	h.start().run("heads", "announce", "dag", "01").ok()
	before := h.heads("dag")

	many := []string{"heads", "announce", "dag"}
	for i := range 65 {
		many = append(many, fmt.Sprintf("%02x", i))
	}
	h.run(many...).fails("65 heads", "64")
	h.run("heads", "announce", "dag", strings.Repeat("00", 513)).fails("513 bytes", "512")
	h.run("heads", "announce", "dag", "02", "xyz").fails("xyz", "neither hex nor a CID")
	h.run("heads", "announce", "dag").fails("--none")
	h.run("heads", "show", "").fails("topic")
	h.run("heads", "watch", "a\x1b[2J").fails("control characters")
	h.run("heads", "leave", "never").fails("not in topic")
	require.Equal(t, before, h.heads("dag"))
	h.run("heads", "watch", "quiet", "--count", "1", "--timeout", "200ms").fails("timed out", "0 of 1")
	require.Empty(t, h.run("heads", "watch", "quiet", "--timeout", "200ms").ok())

	watch := h.spawn(nil, "heads", "watch", "dag")
	watch.waitFor(h.id)
	h.run("heads", "leave", "dag").ok()
	watch.wait().fails("left")
	h.run("heads", "show", "kept").ok()

	// A log's topic can be looked at, but not disturbed.
	h.run("log", "create", "blocks").ok()
	const logTopic = "log/blocks"
	h.run("heads", "show", "log/other").fails("follow the log")
	h.run("heads", "show", logTopic).ok()
	h.run("heads", "announce", logTopic, "--none").fails("log")
	h.run("heads", "leave", logTopic).fails("log")

	h.stop()
	topics := h.start().topics()
	require.Subset(t, topics, []string{"kept", logTopic})
	require.NotContains(t, topics, "dag")

	h.stop()
	saved, newer := filepath.Join(h.dir, "data", "topics.json"), `{"version":2,"topics":{}}`
	require.NoError(t, os.WriteFile(saved, []byte(newer), 0o600))
	refused := h.run("run")
	require.Positive(t, refused.code)
	require.Contains(t, refused.stderr, "upgrade foggara")
	require.Equal(t, newer, readFile(t, saved))
}
