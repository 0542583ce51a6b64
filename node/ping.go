package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/node/internal/probe"
)

const (
	// pings is how many round trips Ping takes the least of.
	pings       = 3
	pingTimeout = 5 * time.Second
)

// PingOptions is all optional.
type PingOptions struct {
	// Secrets are needed for a node of a private network.
	Secrets []Secret
	// OnStep hears of each step as it ends.
	OnStep func(PingStep)
}

// PingStep is a step of reaching a node. A name may lead to several addresses, so
// one that failed can be followed by another try.
type PingStep struct {
	// Name is "resolve", "connect" or "handshake". On QUIC, the time of connect
	// includes the handshake.
	Name string
	Took time.Duration
	// Detail is what the step found, and Err why it failed.
	Detail string
	Err    error
}

// PingResult describes a node. Agent, Protocols and Addrs are its own words, and
// are empty if it does not speak identify.
type PingResult struct {
	Peer      peer.ID
	RTT       time.Duration
	Agent     string
	Protocols []protocol.ID
	Addrs     []multiaddr.Multiaddr
}

// Ping reaches any libp2p node from a host of its own, and needs no Node. Without
// /p2p/ID in addr, it takes whichever peer is there. An error names the step.
func Ping(ctx context.Context, addr multiaddr.Multiaddr, opts PingOptions) (*PingResult, error) {
	transport, _ := peer.SplitAddr(addr)
	if err := checkTransport(transport); err != nil {
		return nil, err
	}
	visitor, err := visitorOptions(opts.Secrets)
	if err != nil {
		return nil, err
	}
	h, err := probe.NewVisitor(visitor...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = h.Close() }()
	identified, err := h.EventBus().Subscribe([]any{new(event.EvtPeerIdentificationCompleted), new(event.EvtPeerIdentificationFailed)})
	if err != nil {
		return nil, err
	}
	defer func() { _ = identified.Close() }()
	conn, err := probe.Visit(ctx, h, addr, func(step probe.Step) {
		if opts.OnStep != nil {
			opts.OnStep(PingStep(step))
		}
	})
	if err != nil {
		return nil, err
	}

	result := &PingResult{Peer: conn.RemotePeer()}
	unidentified := result.identify(ctx, identified)
	if result.RTT, err = roundTrip(ctx, h, conn); err != nil {
		if refusal := secret.Explain(errors.Join(unidentified, err)); errors.Is(refusal, secret.ErrRefused) {
			return nil, fmt.Errorf("the %s step failed: %w", probe.Handshake, refusal)
		}
		return nil, fmt.Errorf("the peer shook hands and then did not answer: it may be full, or have banned this address: %w", err)
	}
	return result, nil
}

func (r *PingResult) identify(ctx context.Context, events event.Subscription) error {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case e := <-events.Out():
			// A relay on the way is identified too.
			if failed, ok := e.(event.EvtPeerIdentificationFailed); ok && failed.Peer == r.Peer {
				return failed.Reason
			}
			if done, ok := e.(event.EvtPeerIdentificationCompleted); ok && done.Peer == r.Peer {
				r.Agent, r.Protocols, r.Addrs = done.AgentVersion, slices.Sorted(slices.Values(done.Protocols)), done.ListenAddrs
				return nil
			}
		}
	}
}

// roundTrip times the refusal of a peer that does not speak ping.
func roundTrip(ctx context.Context, h host.Host, conn network.Conn) (least time.Duration, err error) {
	ctx, cancel := context.WithTimeout(network.WithNoDial(ctx, "ping"), pingTimeout)
	defer cancel()
	began := time.Now()
	if err := streams.Call(ctx, conn, ping.ID, pingTimeout, nil, func(*streams.Stream) error { return nil }); streams.Unsupported(err) {
		return time.Since(began), nil
	} else if err != nil {
		return 0, err
	}
	results := ping.Ping(ctx, h, conn.RemotePeer())
	for i := range pings {
		result, ok := <-results
		if !ok || result.Error != nil {
			return 0, errors.Join(result.Error, ctx.Err())
		}
		if i == 0 || result.RTT < least {
			least = result.RTT
		}
	}
	return least, nil
}
