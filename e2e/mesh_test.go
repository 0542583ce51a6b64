package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireExchange has each validator broadcast once, and requires that each
// receives the others' messages, under their keys.
func requireExchange(t *testing.T, round string, validators ...*home) {
	t.Helper()
	for _, h := range validators {
		require.Equal(t, len(validators)-1, h.broadcast(round+h.name).Delivered, "%s, %s", round, h.name)
	}
	for _, h := range validators {
		var want []message
		for _, sender := range validators {
			if sender != h {
				want = append(want, message{sender.key, "urgent", []byte(round + sender.name)})
			}
		}
		require.ElementsMatch(t, want, h.receive(len(want)), "%s, %s", round, h.name)
	}
}

type counts struct {
	Attempted, Delivered, Failed, Skipped int
	FailedValidators                      []string
}

func (h *home) broadcast(input string, args ...string) counts {
	h.t.Helper()
	return decode[counts](h.pipe(input, append([]string{"broadcast", "--json"}, args...)...))
}

// numbered returns the lines "PREFIXfirst" to "PREFIXlast".
func numbered(prefix string, first, last int) string {
	var lines strings.Builder
	for i := first; i <= last; i++ {
		fmt.Fprintf(&lines, "%s%d\n", prefix, i)
	}
	return lines.String()
}

// payloadLines joins payloads as numbered does.
func payloadLines(messages []message) string {
	var lines strings.Builder
	for _, m := range messages {
		fmt.Fprintf(&lines, "%s\n", m.Payload)
	}
	return lines.String()
}

func copyFile(t *testing.T, from, to *home, name string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(to.dir, name), []byte(readFile(t, from.dir, name)), 0o600))
}

// seededValidators makes four validators that know only a node which is none.
func seededValidators(t *testing.T) (seed *home, validators []*home) {
	seed = newHome(t)
	validators = newValidators(t, 4, quic, seed.addr())
	copyFile(t, validators[0], seed, "network.toml")
	return seed, validators
}

func TestTheMeshOutlivesItsBootstrapNodeAndItsOwnRestarts(t *testing.T) {
	t.Parallel()
	seed, v := seededValidators(t)
	startAll(append([]*home{seed}, v...)...)
	waitMesh(v...)
	require.Empty(t, seed.status().Validator)
	requireExchange(t, "all at once", v...)

	seed.kill()
	requireExchange(t, "without the seed", v...)

	for _, h := range v {
		h.stop()
	}
	startAll(v...)
	waitMesh(v...)
	requireExchange(t, "after a restart", v...)
}

func TestTheMeshFormsWhenTheBootstrapNodeComesLate(t *testing.T) {
	t.Parallel()
	seed, v := seededValidators(t)
	for _, h := range []*home{v[3], v[1], v[0]} {
		h.start()
	}
	require.Zero(t, v[0].status().ReachableValidators)
	seed.start()
	v[0].run("validators", "wait", "--count", "2").ok()
	v[2].start()
	waitMesh(v...)
	requireExchange(t, "late", v...)
}

func TestMessagesFlowBothWaysAfterSIGKILL(t *testing.T) {
	t.Parallel()
	for name, tr := range map[string]transport{"QUIC": quic, "TCP": tcp} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newValidators(t, 2, tr)
			startMesh(v...)
			requireExchange(t, "before", v...)

			// Each in turn, since only one of a pair has a bootstrap address.
			for i, victim := range v {
				survivor := v[1-i]
				victim.kill()
				victim.start()
				waitMesh(victim)
				victim.pipe("back", "send", survivor.name).ok()
				require.Equal(t, []message{{victim.key, "urgent", []byte("back")}}, survivor.receive(1))
				requireExchange(t, "after", v...)
			}
			peers := decode[struct{ Peers []struct{ Addr string } }](v[0].run("peers", "--json")).Peers
			require.Len(t, peers, 1)
			require.Equal(t, tr == tcp, strings.Contains(peers[0].Addr, "/tcp/"))
		})
	}
}
