//go:build unix

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

type setting struct{ Key, Value, Source string }

func (h *home) settings() []setting {
	return decode[struct{ Settings []setting }](h.run("config", "show", "--json")).Settings
}

func TestReloadAndSIGHUPApplyTheFiles(t *testing.T) {
	t.Parallel()
	h, other := newHome(t, "--network", "e2e"), newHome(t, "--network", "e2e").start()
	require.Contains(t, h.settings(), setting{"logging.level", "info", "default"})
	h.start("--log-format", "json")
	require.Contains(t, h.run("reload").ok(), "Nothing has changed")

	h.configure(fmt.Sprintf("bootstrap = [%q]\n[peers]\nmax = 9\n", other.addr()))
	require.JSONEq(t, `{"applied": ["bootstrap"], "needsRestart": ["peers.max"], "notes": []}`, h.run("reload", "--json").ok())
	eventually(t, "the new bootstrap peer is connected", func() bool { return strings.Contains(h.run("peers").ok(), other.id) })

	h.configure("[logging]\nlevel = 'warn'\n")
	h.daemon.signal(syscall.SIGHUP)
	eventually(t, "the level is in force", func() bool { return slices.Contains(h.settings(), setting{"logging.level", "warn", "config.toml"}) })
	require.Subset(t, h.settings(), []setting{{"peers.max", "256", "default"}, {"logging.format", "json", "flag or program"}})

	h.configure("typo = 1\n")
	h.run("reload").fails("config.toml", "typo")
	require.Contains(t, strings.Join(h.status().Warnings, "\n"), "the last reload failed")
	h.stop()
	decodeLines[map[string]any](t, h.daemon.stderr.String())
	require.Equal(t, 2, strings.Count(h.daemon.stderr.String(), `"msg":"reloaded"`), "the third is below the new level")
	h.run("config", "show").fails("typo")
}

func TestTheFlagToPreferTCPWinsOverTheFile(t *testing.T) {
	t.Parallel()
	h := newHome(t, "--network", "e2e").start("--prefer-tcp")
	require.Contains(t, h.settings(), setting{"peers.prefer_tcp", "true", "flag or program"})
	h.stop()
	h.configure("[peers]\nprefer_tcp = true\n")
	require.Contains(t, h.settings(), setting{"peers.prefer_tcp", "true", "config.toml"})
	require.Contains(t, h.start("--prefer-tcp=false").settings(), setting{"peers.prefer_tcp", "false", "flag or program"})
}

func TestABanOutlivesAKill(t *testing.T) {
	t.Parallel()
	v := startValidators(t, 2)
	h, bad := v[0], v[1]
	h.run("peers", "disconnect", bad.id).ok()
	h.run("peers", "ban", "nobody").fails("not a peer ID")
	h.run("peers", "ban", bad.id, "--for", "-1h").fails("positive")
	h.run("peers", "unban", bad.id).fails("not banned")
	h.run("peers", "ban", bad.id).ok()
	h.run("peers", "ban", "192.0.2.9/24", "--for", "7d").ok()
	h.kill()
	h.start()
	bans := decode[struct {
		Bans []struct{ Target, Until string }
	}](h.run("peers", "bans", "--json")).Bans
	require.Len(t, bans, 2)
	require.Equal(t, []string{bad.id, "", "192.0.2.0/24"}, []string{bans[0].Target, bans[0].Until, bans[1].Target})
	require.NotEmpty(t, bans[1].Until)
	h.run("connect", bad.addr()).fails("banned")
	require.NotZero(t, bad.run("connect", h.addr()).code)
	h.run("peers", "unban", bad.id).ok()
	waitMesh(v...)
}

func TestPingAndDoctor(t *testing.T) {
	t.Parallel()
	v := startValidators(t, 2)
	absent := t.TempDir() + "/absent"
	pong := decode[struct {
		PeerID, Agent string
		RttMs         float64
		Protocols     []string
	}](run(t, "ping", v[0].addr(), "--json", "--home", absent))
	require.Equal(t, []string{v[0].id, "foggara"}, []string{pong.PeerID, pong.Agent})
	require.Positive(t, pong.RttMs)
	require.Contains(t, pong.Protocols, "/foggara/membership/1")
	require.Regexp(t, `(?s)resolve.*connect.*handshake.*Round trip.*Addresses`, run(t, "ping", v[0].listen).ok())
	require.NoDirExists(t, absent)

	require.Contains(t, v[0].run("doctor").ok(), "reached by 1 of 1 members")
	v[1].stop()
	v[0].waitState(v[1].key, "unreachable")
	report := v[0].run("doctor")
	require.Equal(t, 1, report.code)
	require.Contains(t, report.stdout, v[1].name+" at "+v[1].listen)
}
