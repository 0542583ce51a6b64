// Package lazypubsub keeps gossipsub off a connection while neither end has a topic.
// Gossipsub would open a stream to every peer, at three goroutines for each.
//
// It finds its peers through the host's events, so it is given a bus of its own.
// That tells it of a peer which has opened a stream, and of all peers once this
// node has joined a topic.
package lazypubsub

import (
	"context"
	"fmt"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"

	"github.com/foggara/foggara/internal/tracer"
	"github.com/foggara/foggara/internal/wait"
)

// Host is the host to give to gossipsub, together with Option.
type Host struct {
	host.Host
	bus    event.Bus
	news   event.Emitter
	events event.Subscription // the real host's
	joined chan struct{}
}

// New wraps h. Call Run soon, since an event that is not taken holds up h.
func New(h host.Host) (_ *Host, err error) {
	lazy := &Host{Host: h, bus: eventbus.NewBus(), joined: make(chan struct{}, 1)}
	if lazy.news, err = lazy.bus.Emitter(new(event.EvtPeerProtocolsUpdated)); err != nil {
		return nil, err
	}
	lazy.events, err = h.EventBus().Subscribe([]any{new(event.EvtPeerIdentificationCompleted), new(event.EvtPeerProtocolsUpdated)})
	if err != nil {
		return nil, fmt.Errorf("watch the host's peers: %w", err)
	}
	return lazy, nil
}

// Option has gossipsub say when it joins a topic.
func (h *Host) Option() pubsub.Option { return pubsub.WithRawTracer(joins{joined: h.joined}) }

type joins struct {
	tracer.Silent
	joined chan struct{}
}

func (j joins) Join(string) { wait.Signal(j.joined) }

// EventBus returns gossipsub's own bus.
func (h *Host) EventBus() event.Bus { return h.bus }

// SetStreamHandler answers a peer's stream with one of this node's, on which it may publish.
func (h *Host) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(s network.Stream) {
		h.tell(s.Conn().RemotePeer(), []protocol.ID{id})
		handler(s)
	})
}

// Run passes on the host's peers from the first topic on, until ctx ends.
func (h *Host) Run(ctx context.Context) {
	defer h.events.Close()
	for idle := h.joined; ; {
		select {
		case <-ctx.Done():
			return
		case <-idle:
			idle = nil
			for _, id := range h.Network().Peers() {
				protocols, _ := h.Peerstore().GetProtocols(id) // if it has none yet, its event is still to come
				h.tell(id, protocols)
			}
		case e := <-h.events.Out():
			if idle != nil {
				continue
			}
			switch e := e.(type) {
			case event.EvtPeerIdentificationCompleted:
				h.tell(e.Peer, e.Protocols)
			case event.EvtPeerProtocolsUpdated:
				h.tell(e.Peer, e.Added)
			}
		}
	}
}

func (h *Host) tell(id peer.ID, protocols []protocol.ID) {
	_ = h.news.Emit(event.EvtPeerProtocolsUpdated{Peer: id, Added: protocols}) // fails only once closed
}
