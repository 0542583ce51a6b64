package limits

import (
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
)

// One peer's streams in each direction, whatever their protocols.
const (
	strangerTotalStreams = 320
	trustedTotalStreams  = 512
)

// What one peer may hold. Memory is for transport windows. It leaves room for
// yamux's 256 KiB on every stream, since yamux ends a connection that lacks it.
var (
	strangerShare = share(8, strangerTotalStreams, 192<<20)
	trustedShare  = share(16, trustedTotalStreams, 512<<20)
)

func share(conns, streams int, memory int64) rcmgr.Limit {
	// A dial tries several addresses at once, and each counts as a connection.
	const dials = 32
	return &rcmgr.BaseLimit{
		ConnsInbound: conns, ConnsOutbound: dials, Conns: conns + dials, FD: conns + dials,
		StreamsInbound: streams, StreamsOutbound: streams, Streams: 2 * streams,
		Memory: memory,
	}
}

// shares limits each peer, and nothing that peers have in common.
type shares struct {
	rcmgr.Limiter
	trusted func(peer.ID) bool
}

func newShares(trusted func(peer.ID) bool) shares {
	return shares{rcmgr.NewFixedLimiter(rcmgr.InfiniteLimits), trusted}
}

func (s shares) GetPeerLimits(p peer.ID) rcmgr.Limit { return peerShare{p, s.trusted} }

// peerShare is looked up at each use: a peer becomes trusted when its card
// arrives or the set changes, while its connection stays.
type peerShare struct {
	id      peer.ID
	trusted func(peer.ID) bool
}

func (p peerShare) now() rcmgr.Limit {
	if p.trusted(p.id) {
		return trustedShare
	}
	return strangerShare
}

func (p peerShare) GetMemoryLimit() int64                  { return p.now().GetMemoryLimit() }
func (p peerShare) GetStreamLimit(d network.Direction) int { return p.now().GetStreamLimit(d) }
func (p peerShare) GetStreamTotalLimit() int               { return p.now().GetStreamTotalLimit() }
func (p peerShare) GetConnLimit(d network.Direction) int   { return p.now().GetConnLimit(d) }
func (p peerShare) GetConnTotalLimit() int                 { return p.now().GetConnTotalLimit() }
func (p peerShare) GetFDLimit() int                        { return p.now().GetFDLimit() }
