// Package tracer lets a type hear only some of gossipsub's events.
package tracer

import (
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// Silent is a pubsub.RawTracer that does nothing, to be embedded.
type Silent struct{}

func (Silent) OnNewOutboundStream(peer.ID, protocol.ID)             {}
func (Silent) OnClosedOutboundStream(peer.ID)                       {}
func (Silent) Join(string)                                          {}
func (Silent) Leave(string)                                         {}
func (Silent) Graft(peer.ID, string)                                {}
func (Silent) Prune(peer.ID, string)                                {}
func (Silent) ValidateMessage(*pubsub.Message)                      {}
func (Silent) DeliverMessage(*pubsub.Message)                       {}
func (Silent) DuplicateMessage(*pubsub.Message)                     {}
func (Silent) ThrottlePeer(peer.ID)                                 {}
func (Silent) RecvRPC(*pubsub.RPC)                                  {}
func (Silent) SendRPC(*pubsub.RPC, peer.ID)                         {}
func (Silent) SendRPCCompleted(*pubsub.RPC, peer.ID, time.Duration) {}
func (Silent) DropRPC(*pubsub.RPC, peer.ID)                         {}
func (Silent) UndeliverableMessage(*pubsub.Message)                 {}
func (Silent) RejectMessage(*pubsub.Message, string)                {}
