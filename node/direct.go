package node

import (
	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/direct"
)

// Direct returns the service that carries streams and requests to one peer.
func (n *Node) Direct() *direct.Service { return n.direct }

// startDirect shares the uplink, the memory and the DHT with lanes and logs.
func (n *Node) startDirect() (err error) {
	cfg := direct.Config{Pacer: n.cfg.Broadcast.Pacer, Budget: n.cfg.Broadcast.Budget, Routing: n.cfg.Cascade.Routing}
	cfg.Conn = func(key peerstore.Key) network.Conn { return n.broadcaster.Conn(key) } // which starts later
	if n.direct, err = direct.New(n.host, n.identity, n.membership, cfg); err != nil {
		return err
	}
	n.onClose(n.direct.Close)
	return nil
}

func (c collector) collectDirect(s series) {
	stats := c.node.direct.Stats()
	s.gauge("direct_streams", "Open streams, dialled and accepted.", float64(stats.OpenStreams))
	s.counter("direct_streams_total", "Streams dialled and accepted.", stats.Streams)
	s.counter("direct_requests_sent_total", "Requests sent.", stats.RequestsSent)
	s.counter("direct_requests_handled_total", "Requests for which a handler ran.", stats.RequestsHandled)
	s.counter("direct_sent_bytes_total", "Bytes sent on streams, in requests and in replies.", stats.SentBytes)
	s.counter("direct_received_bytes_total", "Bytes received on streams, in requests and in replies.", stats.ReceivedBytes)
	for reason, count := range map[string]uint64{"unknown_name": stats.UnknownName, "forbidden": stats.Forbidden, "busy": stats.Busy} {
		s.with("reason", reason).counter("direct_refusals_total", "Streams and requests that this node refused.", count)
	}
}
