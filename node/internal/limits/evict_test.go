package limits

import (
	"net/netip"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

func TestOrderOfEviction(t *testing.T) {
	a, b := subnet(netip.MustParseAddr("2001:db8::1")), subnet(netip.MustParseAddr("10.0.0.1"))
	require.Equal(t, a, subnet(netip.MustParseAddr("2001:db8:0:ff::2")))
	strangers := []stranger{
		{id: "alone", subnet: b, age: time.Minute},
		{id: "useful", subnet: a, age: time.Minute, useful: true},
		{id: "newest", subnet: a, age: time.Second},
		{id: "new", subnet: a, age: 5 * time.Second},
		{id: "oldest", subnet: a, age: time.Hour},
		{id: "settled", subnet: a, age: time.Minute},
	}
	for _, want := range []peer.ID{"settled", "oldest", "new", "newest", "alone", "useful"} {
		i := nextToEvict(strangers)
		require.Equal(t, string(want), string(strangers[i].id))
		strangers = append(strangers[:i], strangers[i+1:]...)
	}
}
