package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// validatorRow is an element of validators --json.
type validatorRow struct {
	Key, Name, PeerID, State, Reason string
	Pinned, Leaving                  bool
}

func (h *home) validatorRows() []validatorRow {
	h.t.Helper()
	return decode[struct{ Validators []validatorRow }](h.run("validators", "--json")).Validators
}

func (h *home) validatorRow(key string) validatorRow {
	h.t.Helper()
	rows := h.validatorRows()
	i := slices.IndexFunc(rows, func(r validatorRow) bool { return r.Key == key })
	require.GreaterOrEqual(h.t, i, 0, "%s is not in the set", key)
	return rows[i]
}

// waitReason waits until this node cannot reach key, and gives a reason with that word.
func (h *home) waitReason(key, word string) {
	h.t.Helper()
	eventually(h.t, fmt.Sprintf("%s says %q of %s", h.name, word, key), func() bool {
		row := h.validatorRow(key)
		return row.State != "reachable" && strings.Contains(row.Reason, word)
	})
}

// waitReaches waits until this node reaches other's key at other's peer ID.
func (h *home) waitReaches(other *home) {
	h.t.Helper()
	eventually(h.t, h.name+" reaches "+other.name+" at "+other.id, func() bool {
		row := h.validatorRow(other.key)
		return row.State == "reachable" && row.PeerID == other.id
	})
}

func (h *home) warns(word string) bool {
	h.t.Helper()
	return strings.Contains(strings.Join(h.status().Warnings, "\n"), word)
}

func (h *home) waitWarns(word string) {
	h.t.Helper()
	eventually(h.t, fmt.Sprintf("the status of %s warns %q", h.id, word), func() bool { return h.warns(word) })
}

// requireDelivers checks that a message gets from h to other, under h's key.
func (h *home) requireDelivers(other *home) {
	h.t.Helper()
	h.waitReaches(other)
	h.pipe("from "+h.id, "send", other.name).ok()
	require.Equal(h.t, []message{{h.key, "urgent", []byte("from " + h.id)}}, other.receive(1))
}

// unboundHome is a home for this validator, with no network and no binding.
func unboundHome(t *testing.T, name, key, keyFile string) *home {
	h := newHome(t)
	h.name, h.key, h.keyFile = name, key, keyFile
	return h
}

func validatorTable(name, key, pin string) string {
	table := fmt.Sprintf("[[validators]]\nname = %q\nkey = %q\n", name, key)
	if pin != "" {
		table += fmt.Sprintf("peer = %q\n", pin)
	}
	return table
}

// giveNetwork writes a network.toml with these tables, and the first home as its bootstrap node.
func giveNetwork(tables string, homes ...*home) {
	file := fmt.Sprintf("name = \"e2e\"\nbootstrap = [%q]\n%s", homes[0].addr(), tables)
	for _, h := range homes {
		require.NoError(h.t, os.WriteFile(filepath.Join(h.dir, "network.toml"), []byte(file), 0o600))
	}
}

// cloned copies a home whose daemon has never run, as a backup would.
func (h *home) cloned() *home {
	clone := *h
	clone.dir = filepath.Join(h.t.TempDir(), "home")
	require.NoError(h.t, os.CopyFS(clone.dir, os.DirFS(h.dir)))
	return &clone
}

func TestValidatorsOfEverySchemeFormAMesh(t *testing.T) {
	var homes []*home
	var tables string
	for _, scheme := range []string{"ed25519", "secp256k1", "bls12381", "mldsa65"} {
		file := filepath.Join(t.TempDir(), "key.pem")
		key := strings.TrimSpace(run(t, "key", "gen", "--scheme", scheme, "--out", file).ok())
		homes, tables = append(homes, unboundHome(t, scheme, key, file)), tables+validatorTable(scheme, key, "")
	}
	pinned := unboundHome(t, "pinned", "sr25519:"+strings.Repeat("5a", 32), "")
	all := append(slices.Clone(homes), pinned)
	giveNetwork(tables+validatorTable(pinned.name, pinned.key, pinned.id), all...)
	for _, h := range homes {
		h.run("bind", "--key", h.keyFile).ok()
	}
	startAll(all[0])
	startAll(all[1:]...)

	// A pin alone is not enough: its node must claim the key.
	homes[0].run("validators", "wait", "--count", "3").ok()
	homes[0].run("validators", "wait", "--timeout", "100ms").fails("timed out", "pinned is unverified", "foggara bind")
	pinned.run("bind", "--pinned", "pinned").ok()
	waitMesh(all...)

	var want []message
	for _, h := range all[1:] {
		h.pipe(h.name, "send", "ed25519").ok()
		want = append(want, message{h.key, "urgent", []byte(h.name)})
	}
	require.ElementsMatch(t, want, all[0].receive(len(want)))

	table := pinned.run("validators").ok()
	require.Regexp(t, `mldsa65 +mldsa65:\w{8}\.\.\w{4} +`+homes[3].id+` +reachable`, table)
	require.Regexp(t, pinned.id+` +self +- +pinned`, table)
}

func TestANewSetKeepsPinsAndNamesAndSurvivesARestart(t *testing.T) {
	key, file := newKey(t)
	a := unboundHome(t, "a", key, file)
	b := unboundHome(t, "b", "sr25519:"+strings.Repeat("b0", 32), "")
	gone, added := "ed25519:"+strings.Repeat("0c", 32), "ed25519:"+strings.Repeat("0d", 32)
	giveNetwork(validatorTable("a", a.key, "")+validatorTable("b", b.key, b.id)+validatorTable("gone", gone, ""), a, b)
	a.run("bind", "--key", a.keyFile).ok()
	b.run("bind", "--pinned", "b").ok()
	a.start()
	b.start()
	a.waitReaches(b)

	before := a.validatorRows()
	a.pipe("", "validators", "set", "-").fails("no validators")
	a.pipe(a.key+"\nnonsense!\n", "validators", "set", "-").fails("line 2")
	require.Equal(t, before, a.validatorRows())

	list := writeFile(t, "epoch.txt", fmt.Sprintf("# epoch 2\r\n%s\r\n0x%s\r\n%s\r\n", b.key, strings.Repeat("0D", 32), a.key))
	require.JSONEq(t, `{"validators": 3, "added": 1, "removed": 1}`, a.run("validators", "set", list, "--json").ok())
	want := []validatorRow{
		{Key: b.key, Name: "b", PeerID: b.id, State: "reachable", Pinned: true},
		{Key: added, State: "unknown", Reason: "no binding known"},
		{Key: a.key, Name: "a", PeerID: a.id, State: "self"},
	}
	inSet := func() []validatorRow {
		return slices.DeleteFunc(a.validatorRows(), func(r validatorRow) bool { return r.Leaving })
	}
	require.Equal(t, want, inSet())
	require.Equal(t, "gone", b.validatorRows()[2].Name, "the set changes on one node only")

	a.kill()
	a.start()
	a.waitReaches(b)
	require.Equal(t, want, inSet())
	a.requireDelivers(b)

	exact := a.run("validators", "set", list, "--exact")
	exact.ok()
	require.Contains(t, exact.stderr, "sr25519 is not built in")
	row := a.validatorRow(b.key)
	require.Equal(t, validatorRow{Key: b.key, State: "unknown", Reason: row.Reason}, row)
}

func TestAValidatorOnAnotherNetworkIsGivenAsTheReason(t *testing.T) {
	key, file := newKey(t)
	a := unboundHome(t, "a", key, file)
	stray := newHome(t, "--network", "elsewhere")
	const strayKey = "sr25519:0123"
	giveNetwork(validatorTable("a", a.key, "")+validatorTable("stray", strayKey, stray.id), a)
	a.run("bind", "--key", a.keyFile).ok()
	a.start()
	stray.start().run("connect", a.addr()).fails("network")
	a.waitReason(strayKey, "elsewhere")
}
