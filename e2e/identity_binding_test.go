package e2e

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

// signRequest has h's validator key sign a request, and returns the files to attach.
func (h *home) signRequest(request string) (req, sig string) {
	h.t.Helper()
	req, sig = writeFile(h.t, "req", request), filepath.Join(h.t.TempDir(), "sig")
	run(h.t, "bind", "sign", req, "--key", h.keyFile, "--out", sig).ok()
	return req, sig
}

// request returns what bind request writes on this node.
func (h *home) request(args ...string) string {
	h.t.Helper()
	path := filepath.Join(h.t.TempDir(), "req")
	h.run(append([]string{"bind", "request", "--out", path}, args...)...).ok()
	return readFile(h.t, path)
}

func TestAValidatorMovesToANewNodeForGood(t *testing.T) {
	homes := newValidators(t, 3, quic)
	a, b, old := homes[0], homes[1], homes[2]
	oldReq, oldSig := old.signRequest(old.request("--validator", old.name))
	old.run("bind", "attach", oldReq, oldSig).ok()
	backup := old.cloned()
	startAll(a)
	startAll(b, old)
	waitMesh(homes...)

	fresh := newHome(t, "--network-file", filepath.Join(old.dir, "network.toml"), "--bootstrap", a.addr())
	fresh.name, fresh.key, fresh.keyFile = old.name, old.key, old.keyFile
	fresh.run("bind", "--key", fresh.keyFile).ok()
	fresh.start()
	a.requireDelivers(fresh)
	b.requireDelivers(fresh)
	old.waitWarns("displaced")
	old.pipe("stale", "send", a.name).fails("displaced")
	old.run("bind", "attach", oldReq, oldSig).fails("displaced")

	// With the new node down, only the disks remember the move.
	for _, h := range []*home{fresh, a, b, old} {
		h.stop()
	}
	require.True(t, old.start().warns("displaced"))
	old.stop()
	// The backup has not heard of the move, and offers its old card.
	startAll(a, b)
	backup.start().waitWarns("displaced")
	for _, h := range []*home{a, b} {
		row := h.validatorRow(old.key)
		require.Equal(t, fresh.id, row.PeerID)
		require.NotEqual(t, "reachable", row.State)
		require.NotEmpty(t, row.Reason)
	}
	fresh.start().requireDelivers(a)
}

func TestRevocationAndExpiryEndThePeering(t *testing.T) {
	homes := startValidators(t, 2)
	a, b := homes[0], homes[1]

	// Any node takes a revocation, as the validator's own may be in other hands.
	req, sig := b.signRequest(a.request("--validator", b.name, "--revoke"))
	a.run("bind", "attach", req, sig).ok()
	a.waitReason(b.key, "revoked")
	a.pipe("x", "send", b.name).fails()
	b.waitWarns("revoked")
	b.pipe("x", "send", a.name).fails("revoked")

	b.run("bind", "--key", b.keyFile, "--valid", "3d").ok()
	require.True(t, b.warns("expires"), "days ahead")
	a.waitWarns("expires")
	b.requireDelivers(a)

	// If this machine is so slow that a second passes within bind, it refuses.
	eventually(t, "a short binding is attached", func() bool { return b.run("bind", "--key", b.keyFile, "--valid", "1s").code == 0 })
	a.waitReason(b.key, "expired")
	b.waitWarns("expired")
	a.pipe("x", "send", b.name).fails()

	b.run("bind", "--key", b.keyFile).ok()
	require.False(t, b.warns("expire"))
	a.requireDelivers(b)
}

func TestANewBindingBeatsOneFromAFastClock(t *testing.T) {
	homes := startValidators(t, 2)
	a, b := homes[0], homes[1]
	ahead, err := peerstore.ParseBindingRequest([]byte(a.request("--validator", b.name, "--revoke")))
	require.NoError(t, err)
	ahead.Serial = uint64(time.Now().AddDate(1, 0, 0).UnixMicro())
	req, sig := b.signRequest(string(ahead.SignedBytes()))
	a.run("bind", "attach", req, sig).ok()
	b.waitWarns("revoked")

	type bound struct{ Serial uint64 }
	running := decode[bound](b.run("bind", "--key", b.keyFile, "--json"))
	require.Greater(t, running.Serial, ahead.Serial)
	a.requireDelivers(b)
	b.stop()
	require.Greater(t, decode[bound](b.run("bind", "--key", b.keyFile, "--json")).Serial, running.Serial)
}

func TestAValidatorCannotClaimAnothersPeerID(t *testing.T) {
	homes := startValidators(t, 3)
	witness, victim, thief := homes[0], homes[1], homes[2]

	// The thief's key signs for the victim's node, whose key does not consent.
	theft, err := peerstore.ParseBindingRequest([]byte(thief.request("--validator", thief.name)))
	require.NoError(t, err)
	theft.Peer, err = peer.Decode(victim.id)
	require.NoError(t, err)
	req, sig := thief.signRequest(string(theft.SignedBytes()))
	thief.run("bind", "attach", req, sig).fails("another node", victim.id)
	witness.run("bind", "attach", req, sig).fails("another node")
	thief.requireDelivers(witness)

	// The set pins the thief's key to the victim's node.
	set := validatorTable(witness.name, witness.key, "") + validatorTable(thief.name, thief.key, victim.id) + validatorTable(victim.name, victim.key, "")
	witness.pipe(set, "validators", "set", "-").ok()
	witness.waitReason(thief.key, "pinned to "+victim.id)
	witness.pipe("x", "send", thief.name).fails()
	victim.requireDelivers(witness)

	// A later list keeps that pin, although it counts for nothing.
	witness.pipe(witness.key+"\n"+victim.key+"\n"+thief.key, "validators", "set", "-").ok()
	require.Contains(t, witness.validatorRow(thief.key).Reason, "pinned to "+victim.id)

	// The thief's node claims the victim's key, which nothing pins to it.
	thief.run("bind", "--pinned", victim.name).fails("not pinned")
	require.Equal(t, thief.key, thief.status().Validator)
	witness.requireDelivers(victim)
}

func TestOfTwoCopiesOfAHomeOneKeepsWorking(t *testing.T) {
	homes := newValidators(t, 2, quic)
	a, first := homes[0], homes[1]
	second := first.cloned()
	second.listen = quic.freeAddr(t)
	a.start()
	first.start()
	waitMesh(homes...)

	// A peering that ended and came back has a new number.
	peering := func() uint64 {
		first.pipe("x", "send", a.name).ok()
		return decode[struct{ Peering uint64 }](a.run("receive", "--count", "1", "--json")).Peering
	}
	before := peering()
	require.NotZero(t, before)
	for range 2 {
		second.start("--listen", second.listen)
		for _, h := range []*home{second, first, a} {
			h.waitWarns("duplicate")
		}
		second.pipe("x", "send", a.name).fails()
		a.requireDelivers(first)
		require.Equal(t, before, peering())
		second.stop()
	}

	second.start("--listen", second.listen)
	first.stop()
	second.requireDelivers(a)
}
