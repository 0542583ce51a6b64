package gossip

import (
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/internal/tracer"
)

// While maxBacklog waits for slow peers, only messages up to smallSize are relayed.
// Those are bounded well enough by the length of gossipsub's queues.
const (
	maxBacklog = 128 << 20
	smallSize  = 4 << 10
)

// backlog sums the payloads in gossipsub's outbound queues, which count only messages.
type backlog struct {
	tracer.Silent

	mu     sync.Mutex
	queued map[peer.ID]int
	total  int
}

func (b *backlog) full() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.total >= maxBacklog
}

func (b *backlog) OnNewOutboundStream(p peer.ID, _ protocol.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queued[p] += 0
}

func (b *backlog) OnClosedOutboundStream(p peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= b.queued[p]
	delete(b.queued, p)
}

func (b *backlog) SendRPC(rpc *pubsub.RPC, p peer.ID) { b.add(rpc, p, 1) }

func (b *backlog) SendRPCCompleted(rpc *pubsub.RPC, p peer.ID, _ time.Duration) { b.add(rpc, p, -1) }

func (b *backlog) add(rpc *pubsub.RPC, p peer.ID, sign int) {
	size := 0
	for _, m := range rpc.Publish {
		size += sign * len(m.Data)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, open := b.queued[p]; open {
		b.queued[p] += size
		b.total += size
	}
}
