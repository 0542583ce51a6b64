package bans

import (
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
)

func TestATargetHasOneSpelling(t *testing.T) {
	for s, want := range map[string]string{
		"192.0.2.7": "192.0.2.7/32", " 192.0.2.7/24\r": "192.0.2.0/24", "::ffff:192.0.2.7": "192.0.2.7/32", "2001:DB8::1/32": "2001:db8::/32",
	} {
		target, err := ParseTarget(s)
		require.NoError(t, err)
		require.Equal(t, want, target.String())
	}
	for _, s := range []string{"", "192.0.2.0/33", "example.org", "12D3KooW"} {
		_, err := ParseTarget(s)
		require.ErrorIs(t, err, ErrTarget, s)
	}
}

func TestARangeCoversItsAddressesAlone(t *testing.T) {
	l, err := Open("")
	require.NoError(t, err)
	for _, s := range []string{"192.0.2.0/25", "2001:db8::/32"} {
		require.NoError(t, l.Add(Ban{Target: Target{Range: netip.MustParsePrefix(s)}}))
	}
	for addr, want := range map[string]bool{
		"/ip4/192.0.2.127/tcp/1": true, "/ip6/::ffff:192.0.2.1/tcp/1": true, "/ip6/2001:db8:1::/udp/1/quic-v1": true,
		"/ip4/192.0.2.128/tcp/1": false, "/dns4/example.org/tcp/1": false,
	} {
		require.Equal(t, want, l.Covers("", multiaddr.StringCast(addr)), addr)
	}
}

func TestABanThatCannotBeKeptIsRefused(t *testing.T) {
	ban := Ban{Target: Target{Range: netip.MustParsePrefix("192.0.2.0/24")}}
	l, err := Open(filepath.Join(t.TempDir(), "absent", "bans.json"))
	require.NoError(t, err)
	require.ErrorContains(t, l.Add(ban), "cannot save")
	require.Empty(t, l.All())

	l.path = ""
	full := *l.table.Load()
	var last Target
	for ip := netip.MustParseAddr("10.0.0.0"); len(full) < Max; ip = ip.Next() {
		last = Target{Range: netip.PrefixFrom(ip, 32)}
		full[last] = time.Time{}
	}
	require.ErrorIs(t, l.Add(ban), ErrFull)
	full[last] = time.Now().Add(-time.Second)
	require.NoError(t, l.Add(ban), "one that has ended makes room")
}

func FuzzParseTarget(f *testing.F) {
	f.Add("::ffff:1.2.3.4/100")
	f.Add("12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN")
	f.Fuzz(func(t *testing.T, s string) {
		if target, err := ParseTarget(s); err == nil {
			again, err := ParseTarget(target.String())
			require.NoError(t, err)
			require.Equal(t, target, again)
		}
	})
}
