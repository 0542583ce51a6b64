package e2e

import (
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

func TestPubSubCrossesANodeThatIsNotSubscribed(t *testing.T) {
	t.Parallel()
	// Without the DHT, the two ends stay connected to the middle alone.
	middle := homeAt(t, t.TempDir()).init(websocket, "--network", "e2e")
	near, far := newHome(t, "--network", "e2e", "--bootstrap", middle.addr()), newHome(t, "--network", "e2e", "--bootstrap", middle.addr())
	for _, h := range []*home{middle, near, far} {
		h.configure("[peers]\ndht = false\n")
		h.start()
	}
	sub := far.spawn(nil, "pubsub", "sub", "tx", "--json")
	eventually(t, "a message arrives", func() bool {
		near.pipe("probe", "pubsub", "pub", "tx").ok()
		return sub.stdout.String() != ""
	})
	require.NotContains(t, far.run("peers").ok(), near.id)
	heard := func(from, payload string) {
		eventually(t, payload+" arrives", func() bool {
			out := sub.stdout.String()
			for _, m := range decodeLines[message](t, out[:strings.LastIndex(out, "\n")+1]) {
				if m.From == from && string(m.Payload) == payload {
					return true
				}
			}
			return false
		})
	}
	published := decode[struct{ Published, Peers int }](near.run("pubsub", "pub", "tx", writeFile(t, "txs", "one\r\ntwo\n"), "--lines", "--json"))
	require.Equal(t, struct{ Published, Peers int }{2, 1}, published)
	heard(near.id, "one")
	heard(near.id, "two")

	// A plain peer, with libp2p's defaults.
	h, err := libp2p.New(libp2p.NoListenAddrs, libp2p.DisableMetrics())
	require.NoError(t, err)
	defer h.Close()
	plain, err := pubsub.NewGossipSub(t.Context(), h, pubsub.WithFloodPublish(true))
	require.NoError(t, err)
	topic, err := plain.Join("tx")
	require.NoError(t, err)
	theirs, err := topic.Subscribe()
	require.NoError(t, err)
	info, err := peer.AddrInfoFromString(middle.addr())
	require.NoError(t, err)
	require.NoError(t, h.Connect(t.Context(), *info))
	got := make(chan *pubsub.Message, 1)
	go func() {
		m, _ := theirs.Next(t.Context())
		got <- m
	}()
	eventually(t, "the plain peer hears", func() bool {
		near.pipe("to plain", "pubsub", "pub", "tx").ok()
		return len(got) > 0
	})
	require.Equal(t, near.id, (<-got).GetFrom().String())
	require.NoError(t, topic.Publish(t.Context(), []byte("from plain")))
	heard(h.ID().String(), "from plain")

	near.pipe(strings.Repeat("x", 1_000_001), "pubsub", "pub", "tx").fails("too large", "1000000")
	near.run("pubsub", "sub", "/foggara/heads/1/e2e/dag").fails("reserved")
	near.run("pubsub", "sub", "quiet", "--count", "1", "--timeout", "200ms").fails("0 of 1 messages")
	require.Empty(t, near.run("pubsub", "sub", "quiet", "--timeout", "200ms").ok())
}
