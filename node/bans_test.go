package node

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/simlink"
)

func TestABanKeepsOutItsTargetAloneAndOutlivesARestart(t *testing.T) {
	for _, by := range []string{"ID", "range"} {
		t.Run(by, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, w *world) {
				cfg := w.validator(0)
				cfg.Home = t.TempDir()
				w.bootstrapFrom(cfg)
				n, good, bad := start(t, cfg), start(t, w.validator(1)), start(t, w.validator(2))
				awaitMesh(t, 5*time.Second, n, good, bad)

				require.NoError(t, n.Disconnect(bad.ID()))
				require.ErrorIs(t, n.Disconnect(bad.ID()), ErrNotConnected)
				time.Sleep(time.Second)
				awaitMesh(t, 10*time.Second, n, good, bad)

				target := map[string]string{"ID": bad.ID().String(), "range": simlink.Addr(2).String() + "/24"}[by]
				ban, err := n.Ban(target, time.Minute)
				require.NoError(t, err)
				requireOut := func() {
					for range 20 {
						require.Empty(t, n.Host().Network().ConnsToPeer(bad.ID()))
						time.Sleep(500 * time.Millisecond)
					}
					require.ErrorIs(t, n.Connect(t.Context(), bad.Addrs()[0]), ErrBanned)
					require.Contains(t, strings.Join(n.Warnings(), "\n"), "v2 is banned")
					vote(t, good, n)
				}
				requireOut()
				require.NoError(t, n.Close())
				n = start(t, cfg)
				require.Equal(t, []Ban{ban}, n.Bans())
				requireOut()

				if by == "ID" {
					require.NoError(t, n.Unban(target))
				} else {
					time.Sleep(time.Until(ban.Until))
				}
				require.Empty(t, n.Bans())
				require.ErrorIs(t, n.Unban(target), ErrNotBanned)
				awaitMesh(t, 20*time.Second, n, good, bad)

				_, err = n.Ban(n.ID().String(), 0)
				require.ErrorIs(t, err, ErrBanTarget)
			})
		})
	}
}
