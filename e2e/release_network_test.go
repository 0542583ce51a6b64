package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReleasedAndCurrentNodesFormOneNetwork(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		t.Run("joining the release over QUIC", func(t *testing.T) { formNetwork(t, r.binary, binary, quic) })
		t.Run("joined by the release over TCP", func(t *testing.T) { formNetwork(t, binary, r.binary, tcp) })
	})
}

// formNetwork has one binary write a network.toml and start the network, and the other join it.
func formNetwork(t *testing.T, founder, joiner string, tr transport) {
	a, b := validatorOf(t, founder, "a", "secp256k1"), validatorOf(t, joiner, "b", "ed25519")
	a.init(tr)
	given := fmt.Sprintf("name = \"e2e\"\n%s%s[[logs]]\nname = \"blocks\"\nwriters = [%q]\n",
		validatorTable(a.name, a.key, ""), validatorTable(b.name, b.key, ""), a.id)
	// With --bootstrap, init writes the file anew instead of copying it.
	a.run("init", "--network-file", writeFile(t, "network.toml", given), "--bootstrap", a.addr()).ok()
	a.run("bind", "--key", a.keyFile).ok()
	a.start("--json")
	b.init(tr).start("--json", "--join", a.addr())
	require.Equal(t, a.fingerprint(), b.fingerprint())
	b.run("bind", "--key", b.keyFile).ok()
	waitMesh(a, b)

	for _, pair := range [][2]*home{{a, b}, {b, a}} {
		from, to := pair[0], pair[1]
		for _, lane := range []string{"urgent", "bulk"} {
			// More than one window of each, so that credit has to come back.
			lines := numbered(lane, 1, 2000)
			require.Equal(t, 2000, from.broadcast(lines, "--lines", "--lane", lane).Delivered)
			require.Equal(t, lines, payloadLines(to.receive(2000, "--lane", lane)))
			large := randomBytes(2 << 20)
			from.pipe(string(large), "send", to.name, "--lane", lane).ok()
			got := to.receive(1, "--lane", lane)[0]
			require.Equal(t, from.key, got.From)
			require.True(t, bytes.Equal(large, got.Payload))
		}
		topic := "of-" + from.name
		announced := decode[originHeads](from.run("heads", "announce", topic, "ab", "cd", "--json"))
		require.Equal(t, announced, decode[originHeads](to.run("heads", "watch", topic, "--count", "1", "--json")))
	}

	records := numbered("record ", 1, 2000)
	require.Equal(t, records, b.log("read", "--wait", a.appendLines(records)).ok())
	a.waitConfirmed(2000)
	require.Equal(t, a.logStatus().Digest, b.logStatus().Digest)
	if a.binary == binary { // the release follows a log with snapshots as any other, and is a replica
		a.snapshot("put", writeFile(t, "state", "state"), "--at", "2000").ok()
		a.appendLines("record 2000", "--at", "2000", "--replicas", "1")
	}

	// Each command line drives the other's daemon.
	a.binary, b.binary = b.binary, a.binary
	requireExchange(t, "crossed", a, b)
	require.Equal(t, "record 2000\nlast\n", b.log("read", "--start", "2000", "--wait", a.appendLines("last")).ok())
}

func TestReleasedHomesOpenWhole(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		a, b := validatorOf(t, r.binary, "a", "bls12381"), validatorOf(t, r.binary, "b", "ed25519")
		absent := validatorOf(t, r.binary, "absent", "ed25519")
		a.init(quic)
		b.init(quic)
		set := validatorTable(a.name, a.key, "") + validatorTable(b.name, b.key, b.id)
		network := "name = \"e2e\"\n" + set + validatorTable(absent.name, absent.key, "")
		for _, h := range []*home{a, b} {
			require.NoError(t, os.WriteFile(filepath.Join(h.dir, "network.toml"), []byte(network), 0o600))
		}
		a.run("bind", "--key", a.keyFile).ok()
		b.run("bind", "--pinned", b.key).ok()
		fingerprint := a.start("--json").fingerprint()
		b.start().run("connect", a.addr()).ok()
		for _, h := range []*home{a, b} {
			// This set is stored with a hash of the file's, and the node warns if that hash changes.
			h.run("validators", "set", writeFile(t, "set.toml", set)).ok()
		}
		waitMesh(a, b)
		a.run("heads", "announce", "dag", "01").ok()

		// The log has a pruned start, two terms, and a slot that holds a record.
		a.log("create", "--writer", b.id).ok()
		a.appendLines("pruned")
		b.follow(a, a, b)
		a.appendLines(numbered("first term ", 1, 500))
		a.waitConfirmed(501)
		a.log("prune", "--to", "1").ok()
		b.log("promote").ok()
		a.log("read", "--wait", b.appendLines(numbered("second term ", 1, 500))).ok()
		b.waitConfirmed(1001)

		type stored struct {
			log                      logStatus
			id, records, topics, set string
		}
		read := func(h *home) stored {
			s := stored{log: h.logStatus(), id: h.run("id").ok(), records: h.log("read").ok(), topics: strings.Join(h.topics(), " ")}
			s.log.State, s.log.Feeder, s.log.Confirmed = "", "", 0
			for _, v := range decode[struct {
				Validators []struct {
					Key, Name, PeerID string
					Leaving           bool
				}
			}](h.run("validators", "--json")).Validators {
				if !v.Leaving { // which ends with the time
					s.set += fmt.Sprintln(v)
				}
			}
			return s
		}
		before := map[*home]stored{a: read(a)}
		a.stop()
		last := b.appendLines("held")
		before[b] = read(b)
		b.kill()
		require.Equal(t, uint64(2), before[a].log.First)
		require.Len(t, before[b].log.Slots, 1)

		// Each opens alone, so that nothing comes back from the other.
		for _, h := range []*home{a, b} {
			h.binary = binary
			require.Equal(t, fingerprint, h.start("--json").fingerprint())
			require.Equal(t, before[h], read(h))
			require.False(t, h.warns("validator set"), h.status().Warnings)
			h.log("verify").ok()
			h.stop()
		}
		startMesh(a, b)
		requireExchange(t, "upgraded", a, b)
		require.Equal(t, "held\n", a.log("read", "--wait", last, "--start", "1002").ok())
		require.Equal(t, "2:1003", b.appendLines("next"))

		// The release would not find the new records, so it must leave the log alone.
		upgraded := read(b)
		b.kill()
		b.binary = r.binary
		b.run("run").fails("upgrade foggara")
		b.binary = binary
		require.Equal(t, upgraded.records, read(b.start()).records)
	})
}

// A released validator takes no circuits, so the sentry reaches it by TCP.
func TestReleasedValidatorPeersWithAHiddenOne(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		old, hidden, sentry := validatorOf(t, r.binary, "old", "ed25519"), validatorOf(t, binary, "hidden", "ed25519"), newHome(t)
		network := writeFile(t, "network.toml", "name = \"e2e\"\n"+validatorTable(old.name, old.key, "")+validatorTable(hidden.name, hidden.key, ""))
		for _, h := range []*home{old, hidden} {
			h.init(tcp, "--network-file", network).run("bind", "--key", h.keyFile).ok()
		}
		hidden.configure(fmt.Sprintf("sentries = [%q]\n", sentry.addr()))
		sentry.configure(fmt.Sprintf("[relay]\nserve = [%q]\n", hidden.id))
		old.start()
		sentry.start("--join", old.addr())
		hidden.start()
		waitMesh(old, hidden)
		requireExchange(t, "through a sentry", old, hidden)
	})
}
