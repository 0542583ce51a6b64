package dial

import (
	"strings"
	"testing"

	"github.com/multiformats/go-multiaddr"
	"github.com/stretchr/testify/require"
)

// at returns an address for each IP address in a list with spaces.
func at(ips string) (addrs []multiaddr.Multiaddr) {
	for ip := range strings.FieldsSeq(ips) {
		family := "/ip4/"
		if strings.Contains(ip, ":") {
			family = "/ip6/"
		}
		addrs = append(addrs, multiaddr.StringCast(family+ip+"/tcp/1"))
	}
	return addrs
}

func having(ips string) *met {
	m := new(met)
	for _, addr := range at(ips) {
		m.add(networkOf(addr))
	}
	return m
}

func TestPrivateAddressesAreDialledOnlyWherePeersWereMet(t *testing.T) {
	const all = "203.0.113.9 10.1.9.9 10.2.0.1 100.99.0.1 fd00::1 127.0.0.1 ::1"
	for met, want := range map[string]string{
		"":                         all,
		"127.0.0.1":                all,
		"192.168.1.1":              "203.0.113.9 10.1.9.9 10.2.0.1 100.99.0.1 fd00::1",
		"198.51.100.1":             "203.0.113.9",
		"2001:db8::1 10.1.0.1":     "203.0.113.9 10.1.9.9",
		"198.51.100.1 100.64.0.1":  "203.0.113.9 100.99.0.1",
		"198.51.100.1 ::1 fd00::2": "203.0.113.9 fd00::1 127.0.0.1 ::1",
	} {
		p := &Policy{expected: *having(met)}
		require.Equal(t, at(want), p.Dialable(at(all)), "having met %q", met)
	}
}

func TestPrivateAddressesArePublishedOnlyWherePeersWereMet(t *testing.T) {
	const inside, exposed = "10.1.0.5 127.0.0.1", "203.0.113.5 10.1.0.5 127.0.0.1"
	for _, c := range []struct{ own, met, want string }{
		{inside, "", inside},
		{inside, "127.0.0.1", inside},
		{inside, "10.1.0.1", "10.1.0.5"},
		{inside, "198.51.100.1", ""},
		{exposed, "", "203.0.113.5"},
		{exposed, "198.51.100.1", "203.0.113.5"},
		{exposed, "198.51.100.1 10.1.0.1", "203.0.113.5 10.1.0.5"},
		{exposed, "127.0.0.1", "203.0.113.5 127.0.0.1"},
	} {
		require.ElementsMatch(t, at(c.want), having(c.met).publishes(at(c.own)), "%+v", c)
	}
}
