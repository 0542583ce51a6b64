package node

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/protocols/cascade"
)

// withHome starts cfg from files, and returns a function that rewrites them.
func (w *world) withHome(cfg Config, network *Network, config string) (*Node, func(*Network, string)) {
	h := &Home{dir: w.t.TempDir()}
	write := func(network *Network, config string) {
		description, err := network.Marshal()
		require.NoError(w.t, err)
		require.NoError(w.t, os.WriteFile(h.path(networkName), description, 0o600))
		require.NoError(w.t, os.WriteFile(h.path(configName), []byte(config+"\n"), 0o600))
	}
	write(network, config)
	cfg.Home, cfg.Network = h.dir, nil
	return start(w.t, cfg), write
}

func TestReloadAppliesWhatItCanAndListsTheRest(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		first := w.network.clone()
		first.Validators = first.Validators[:1]
		n, write := w.withHome(w.validator(0), first, "")
		result, err := n.Reload()
		require.NoError(t, err)
		require.Zero(t, result)

		otherCfg := w.validator(1)
		w.network.Logs = []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{idOf(t, otherCfg)}}}
		other := start(t, otherCfg)
		_, err = other.Logs().Logs()[0].Append(t.Context(), []byte("one"))
		require.NoError(t, err)
		_, friend := newNodeKey(t)
		write(w.network, fmt.Sprintf("listen = []\nbootstrap = [%q]\n[peers]\nmax = 9\ntrusted = [%q]", other.Addrs()[0], friend))
		result, err = n.Reload()
		require.NoError(t, err)
		require.Equal(t, Reloaded{
			Applied: []string{"bootstrap", "peers.trusted", "network.logs", "network.validators"}, NeedsRestart: []string{"peers.max"},
			Notes: []string{"listen in config.toml is overridden by the flag or program"},
		}, result)
		awaitMesh(t, 5*time.Second, n, other)
		hosttest.Eventually(t, 10*time.Second, "the new log has arrived", func() bool { return n.Logs().Logs()[0].Status().Applied == 1 })
		require.True(t, n.limits.Trusted(friend))
		require.Empty(t, n.Warnings())
		require.Subset(t, n.Settings(), []Setting{{"peers.max", "256", "default"}, {"peers.trusted", fmt.Sprintf("[%q]", friend), configName}})

		joiner := w.machine(2)
		joiner.Network, joiner.Join = nil, n.Addrs()[0]
		require.Equal(t, w.network.Fingerprint(), start(t, joiner).Network().Fingerprint())

		next := w.network.clone()
		next.Logs[0].Writers = append(next.Logs[0].Writers, n.ID())
		next.Validators[1].Name = "renamed"
		require.NoError(t, n.SetValidators(first.Validators))
		write(next, "")
		result, err = n.Reload()
		require.NoError(t, err)
		require.Equal(t, []string{"bootstrap", "peers.trusted", "network.logs"}, result.Applied)
		require.Contains(t, result.Notes[0], "given at run time wins")
		require.Equal(t, first.Validators, n.Identity().Validators())
		require.Len(t, n.Logs().Logs()[0].Config().Writers, 2)
		hosttest.Eventually(t, time.Second, "the friend is a stranger again", func() bool { return !n.limits.Trusted(friend) })
	})
}

func TestReloadMovesAValidatorToAnotherSentry(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		open, hidden, second := w.validator(0), w.validator(1), w.machine(11)
		w.bootstrapFrom(open)
		first := w.hide(&hidden, 10)[0]
		hidden.Sentries = nil
		sentries := func(cfg Config) string { return fmt.Sprintf("sentries = [%q]", addrOf(t, cfg)) }
		nodes := startAll(t, open, first)
		sentry, writeSentry := w.withHome(second, w.network, "")
		n, write := w.withHome(hidden, w.network, sentries(first))
		awaitMesh(t, 10*time.Second, n, nodes[0])
		require.NotContains(t, doctorReport(t, n), "fault validator")

		reload := func(n *Node, want Reloaded) {
			result, err := n.Reload()
			require.NoError(t, err)
			require.Equal(t, want, result)
		}
		writeSentry(w.network, fmt.Sprintf("[relay]\nserve = [%q]", n.ID()))
		reload(sentry, Reloaded{Applied: []string{"relay.serve"}})
		write(w.network, sentries(second))
		reload(n, Reloaded{Applied: []string{"sentries"}})
		write(w.network, "")
		reload(n, Reloaded{NeedsRestart: []string{"sentries"}})
		time.Sleep(15 * time.Second)
		vote(t, nodes[0], n)
		require.Equal(t, sentry.ID(), relayOf(t, n, nodes[0]))
	})
}

func TestReloadTakesUpTheSecretsFile(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		cfg, fresh := w.machine(0), NewSecret()
		cfg.Secrets = []Secret{NewSecret()}
		n, _ := w.withHome(cfg, w.network, "")
		require.NoError(t, os.Remove(n.home.path(secretName)))
		_, err := n.Reload()
		require.ErrorIs(t, err, ErrSecretLost)
		require.Equal(t, cfg.Secrets, n.Secrets())

		require.NoError(t, fresh.Save(n.home.path(secretName)))
		result, err := n.Reload()
		require.NoError(t, err)
		require.Equal(t, Reloaded{Applied: []string{"secret"}}, result)
		require.Equal(t, []Secret{fresh}, n.Secrets())
	})
}

func TestABadFileChangesNothing(t *testing.T) {
	simulate(t, 2, func(t *testing.T, w *world) {
		cfg := w.validator(0)
		writer := idOf(t, cfg)
		_, stranger := newNodeKey(t)
		w.network.Logs = []cascade.LogConfig{{Name: "blocks", Writers: []peer.ID{writer}}}
		const config = "[heads]\nmax_topics = 2\n"
		n, write := w.withHome(cfg, w.network, config)
		_, err := n.Logs().Logs()[0].Append(t.Context(), []byte("one"))
		require.NoError(t, err)
		settings := n.Settings()
		for want, spoil := range map[string]func(*Network) string{
			`config.toml:\d+: unknown key`: func(*Network) string { return "typo = 1" },
			`names the network "other"`:    func(next *Network) string { next.Name = "other"; return "" },
			`"blocks".*writer`:             func(next *Network) string { next.Logs[1].Writers[0] = stranger; return "" },
			`heads.max_topics`: func(next *Network) string {
				next.Logs = append(next.Logs, cascade.LogConfig{Name: "third", Writers: []peer.ID{writer}})
				return ""
			},
		} {
			next := w.network.clone()
			next.Validators = next.Validators[:1]
			next.Logs = append([]cascade.LogConfig{{Name: "new", Writers: []peer.ID{writer}}}, next.Logs...)
			extra := spoil(next)
			write(next, fmt.Sprintf("%s[peers]\ntrusted = [%q]\n%s", config, stranger, extra))
			_, err := n.Reload()
			require.Error(t, err, want)
			require.Regexp(t, want, err.Error())
			require.Equal(t, settings, n.Settings())
			require.Equal(t, w.network.Validators, n.Identity().Validators())
			require.Len(t, n.Logs().Logs(), 1)
			require.Contains(t, n.Warnings()[0], "the last reload failed")
		}
		require.NoError(t, os.Remove(n.home.path(configName)))
		_, err = n.Reload()
		require.ErrorIs(t, err, ErrIncomplete)

		write(w.network, config)
		_, err = n.Reload()
		require.NoError(t, err)
		require.Empty(t, n.Warnings())
	})
}

func TestIgnoreFileLetsAZeroFieldWin(t *testing.T) {
	simulate(t, 0, func(t *testing.T, w *world) {
		cfg := w.machine(0)
		cfg.IgnoreFile = []string{"peers.dht", "http.listen"}
		n, _ := w.withHome(cfg, w.network, "[peers]\ndht = false\n[logs]\nfollow = false\nlag_cap = '2048 MiB'\n[http]\nlisten = '127.0.0.1:0'")
		require.Nil(t, n.HTTPAddr())
		require.Subset(t, n.Settings(), []Setting{
			{"peers.dht", "true", "flag or program"}, {"logs.follow", "false", configName}, {"logs.lag_cap", "2GiB", configName}, {"logs.slot_expiry", "24h", "default"},
		})
		cfg.IgnoreFile = []string{"NoDHT"}
		_, err := New(t.Context(), cfg)
		require.ErrorContains(t, err, "no key of config.toml")
	})
}
