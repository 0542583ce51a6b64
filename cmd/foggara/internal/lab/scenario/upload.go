package scenario

import (
	"maps"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// upload counts what one node writes to its streams, by protocol. libp2p's own
// counter runs a global goroutine, which cannot live in virtual time.
type upload struct {
	metrics.Reporter // nil: a host calls only the Log methods

	mu    sync.Mutex
	bytes map[protocol.ID]uint64
}

func (*upload) LogSentMessage(int64)                             {}
func (*upload) LogRecvMessage(int64)                             {}
func (*upload) LogRecvMessageStream(int64, protocol.ID, peer.ID) {}

func (u *upload) LogSentMessageStream(size int64, id protocol.ID, _ peer.ID) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.bytes[id] += uint64(size)
}

// take returns the counts under short names, and starts again from zero.
func (u *upload) take() map[string]uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	named := map[string]uint64{}
	for id, count := range u.bytes {
		named[protocolName(string(id))] += count
	}
	clear(u.bytes)
	maps.DeleteFunc(named, func(_ string, count uint64) bool { return count == 0 })
	return named
}

func protocolName(id string) string {
	switch parts := strings.Split(id, "/"); {
	case strings.HasPrefix(id, "/lab/"):
		return "gossipsub"
	case strings.HasPrefix(id, "/meshsub/"):
		return "heads"
	case strings.Contains(id, "/kad/"):
		return "dht"
	case strings.Contains(id, "/relay/"):
		return "circuit relay"
	case strings.HasPrefix(id, "/foggara/"):
		return parts[2]
	}
	return "libp2p"
}
