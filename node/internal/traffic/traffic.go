// Package traffic counts the bytes of a host's streams by protocol.
package traffic

import (
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// Counter is a metrics.Reporter. Unlike libp2p's, it has no goroutine and keeps
// nothing for a peer. Only protocols that the host itself speaks ever reach it.
type Counter struct {
	metrics.BandwidthCounter // stays empty, and answers what is not counted

	protocols sync.Map // of protocol.ID to *totals
}

type totals struct{ in, out atomic.Uint64 }

func (c *Counter) of(id protocol.ID) *totals {
	t, ok := c.protocols.Load(id)
	if !ok {
		t, _ = c.protocols.LoadOrStore(id, new(totals))
	}
	return t.(*totals)
}

// LogSentMessage implements metrics.Reporter.
func (*Counter) LogSentMessage(int64) {}

// LogRecvMessage implements metrics.Reporter.
func (*Counter) LogRecvMessage(int64) {}

// LogSentMessageStream implements metrics.Reporter.
func (c *Counter) LogSentMessageStream(size int64, id protocol.ID, _ peer.ID) {
	c.of(id).out.Add(uint64(size))
}

// LogRecvMessageStream implements metrics.Reporter.
func (c *Counter) LogRecvMessageStream(size int64, id protocol.ID, _ peer.ID) {
	c.of(id).in.Add(uint64(size))
}

// Each calls f for each protocol. Bytes that come before one is agreed have the empty ID.
func (c *Counter) Each(f func(id protocol.ID, in, out uint64)) {
	c.protocols.Range(func(id, t any) bool {
		f(id.(protocol.ID), t.(*totals).in.Load(), t.(*totals).out.Load())
		return true
	})
}
