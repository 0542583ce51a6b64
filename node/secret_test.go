package node

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/protocols/gossip"
)

func TestOnlyThoseWithTheSecretJoinOrConnect(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		ours := []Secret{NewSecret()}
		cfg := w.validator(0)
		cfg.Secrets = ours
		first := start(t, cfg)
		joiner := func(i int, secrets ...Secret) Config {
			cfg := w.machine(i)
			cfg.Network, cfg.Join, cfg.Secrets = nil, first.Addrs()[0], secrets
			return cfg
		}
		cfg = joiner(1, ours...)
		cfg.Signer = w.keys[1]
		second := start(t, cfg)
		awaitMesh(t, time.Minute, first, second)
		vote(t, first, second)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := New(ctx, joiner(2))
		require.ErrorIs(t, err, secret.ErrNeeded)
		require.ErrorIs(t, err, ErrSecretRefused)
		_, err = New(ctx, joiner(3, NewSecret()))
		require.ErrorIs(t, err, secret.ErrWrong)

		// Knowing the network's file is no help, whoever dials.
		open := start(t, w.machine(4))
		require.ErrorIs(t, open.Connect(t.Context(), first.Addrs()[0]), secret.ErrNeeded)
		require.ErrorIs(t, first.Connect(t.Context(), open.Addrs()[0]), secret.ErrOpen)
		plain, err := w.links.NewHost(simlink.Addr(5))
		require.NoError(t, err)
		defer func() { _ = plain.Close() }()
		_ = plain.Connect(t.Context(), *host.InfoFromHost(first.Host()))
		time.Sleep(time.Second)
		require.Empty(t, plain.Network().Peers())
		require.Len(t, first.Host().Network().Peers(), 1)
		require.Empty(t, open.Membership().Members())
	})
}

func TestASecretIsRotatedWhileTheNodesRun(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		old, next := NewSecret(), NewSecret()
		configs := []Config{w.validator(0), w.validator(1), w.machine(2)}
		w.bootstrapFrom(configs[0])
		var nodes []*Node
		for _, cfg := range configs {
			cfg.Secrets = []Secret{old}
			nodes = append(nodes, start(t, cfg))
		}
		stays, left := nodes[:2], nodes[2]
		w.awaitMember(time.Minute, nodes[0], left.ID())
		for _, secrets := range [][]Secret{{old, next}, {next}} {
			for _, n := range stays {
				require.NoError(t, n.SetSecrets(secrets...))
				time.Sleep(5 * time.Second)
				awaitMesh(t, time.Second, stays...)
				vote(t, stays[0], stays[1])
			}
		}
		require.Empty(t, left.Host().Network().Peers())
		require.Contains(t, fmt.Sprint(left.Warnings()), "different secret")
		require.Error(t, stays[0].SetSecrets())
		require.Equal(t, []Secret{next}, stays[0].Secrets())
	})
}

func TestAPrivateHomeNeverStartsOpen(t *testing.T) {
	old, next, network := NewSecret(), NewSecret(), &Network{Name: "test"}
	dir := filepath.Join(t.TempDir(), "home")
	home, err := InitHome(dir, InitOptions{Secrets: []Secret{old}, Listen: loopback()})
	require.NoError(t, err)
	run := func(given ...Secret) ([]Secret, error) {
		n, err := New(t.Context(), Config{Home: dir, Network: network, Secrets: given})
		if err != nil {
			return nil, err
		}
		return n.Secrets(), n.Close()
	}
	runsWith := func(want []Secret, given ...Secret) {
		t.Helper()
		got, err := run(given...)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	path := home.path(secretName)
	for _, given := range []Secret{old, next} { // before the first run, and after it
		require.NoError(t, os.Remove(path))
		_, err = InitHome(dir, InitOptions{AcceptMissing: true})
		require.NoError(t, err)
		_, err = run()
		require.ErrorIs(t, err, ErrSecretLost)
		require.NoError(t, os.WriteFile(path, nil, 0o600))
		_, err = run()
		require.ErrorContains(t, err, "no secret")
		require.NoError(t, os.Remove(path))
		runsWith([]Secret{given}, given)
		runsWith([]Secret{given})
	}

	before := contents(t, dir)
	_, err = run(old)
	require.ErrorIs(t, err, fs.ErrExist)
	_, err = InitHome(dir, InitOptions{Secrets: []Secret{next, old}})
	require.ErrorIs(t, err, fs.ErrExist)
	require.Equal(t, before, contents(t, dir))
	runsWith([]Secret{next, old}, next, old)
	runsWith([]Secret{old}, old)

	require.NoError(t, home.ClearSecrets())
	runsWith(nil)
	require.NoError(t, old.Save(path), "a file that is put there counts too")
	runsWith([]Secret{old})
	require.NoError(t, os.Remove(path))
	_, err = run()
	require.ErrorIs(t, err, ErrSecretLost)
}

func TestASecretPrintsAsItsID(t *testing.T) {
	s := NewSecret()
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x", "%d"} {
		require.Equal(t, s.ID(), fmt.Sprintf(verb, s))
	}
	_, err := New(t.Context(), Config{Network: &Network{Name: "test"}, Secrets: []Secret{{}}})
	require.ErrorContains(t, err, "zeros")
}

func TestHiddenValidatorsProveTheSecretToEachOtherAndGossip(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		ours, theirs := NewSecret(), NewSecret()
		first, second, other := w.validator(0), w.validator(1), w.machine(2)
		first.Secrets, second.Secrets, other.Secrets = []Secret{ours}, []Secret{ours}, []Secret{theirs}
		sentries := append(w.hide(&first, 10), w.hide(&second, 11)...)
		w.bootstrapFrom(sentries[0])
		for _, cfg := range sentries {
			cfg.Secrets = []Secret{ours, theirs}
			start(t, cfg)
		}
		a, b, stranger := start(t, first), start(t, second), start(t, other)
		awaitMesh(t, 30*time.Second, a, b)
		vote(t, a, b)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		sub, err := b.Gossip().Subscribe("tx")
		require.NoError(t, err)
		_, err = a.Gossip().Publish(ctx, "tx", []byte("pay"))
		require.NoError(t, err)
		m, err := sub.Next(ctx)
		require.NoError(t, err)
		require.Equal(t, gossip.Message{From: a.ID(), Payload: []byte("pay")}, m)

		// That the sentry admits a peer does not get it past the validator.
		require.ErrorIs(t, stranger.Connect(ctx, a.Addrs()[0]), secret.ErrWrong)
		require.Empty(t, a.Host().Network().ConnsToPeer(stranger.ID()))
	})
}
