package flow

import (
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
)

// muxerWindow is twice what 100 Mbit/s holds at a round trip of 300 ms: yamux
// renews a window only when half of it is used.
const muxerWindow = 8 << 20

// Muxer is the yamux that a host with TCP should use for flow streams. Its
// stream window is fixed, because yamux loses send credit when it grows one,
// which stalls the stream and looks like a queue to the Pacer.
func Muxer() libp2p.Option {
	tuned := *yamux.DefaultTransport
	tuned.InitialStreamWindowSize = muxerWindow
	tuned.MaxStreamWindowSize = muxerWindow
	return libp2p.Muxer(yamux.ID, &tuned)
}
