package cometbft

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/cometbft/cometbft/p2p"
	"github.com/libp2p/go-libp2p/core/peer"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

const peeringHello = "cometbft/1/peering"

// peerings makes a link of each peering, with a channel for each of CometBFT's.
type peerings struct {
	*peers
	channels map[byte]*broadcast.Channel
	ids      map[*broadcast.Channel]byte
	listener *broadcast.Listener
	answers  bool
}

func (ps *peerings) open() (err error) {
	ps.channels, ps.ids = map[byte]*broadcast.Channel{}, map[*broadcast.Channel]byte{}
	for id, route := range ps.routes.channels {
		class := classes[classOf(id)]
		c, err := ps.node.Broadcaster().OpenChannel(broadcast.ChannelConfig{
			Name: fmt.Sprintf("cometbft.%02x", id), Lane: class.lane, Weight: class.weight,
			MaxMessageSize: route.maxSize, QueueBytes: class.queueBytes,
		})
		if err != nil {
			return fmt.Errorf("cannot open CometBFT's channels: %w", err)
		}
		ps.channels[id], ps.ids[c] = c, id
	}
	if ps.listener, err = ps.node.Broadcaster().Listen(slices.Collect(maps.Keys(ps.ids))...); err != nil {
		return err
	}
	err = ps.answerHello(peeringHello, func(id peer.ID, _ p2p.DefaultNodeInfo) error { return ps.refusal(id, true) })
	ps.answers = err == nil
	return err
}

func (ps *peerings) close() {
	if ps.answers {
		ps.node.Direct().RemoveHandler(peeringHello)
	}
	for c := range ps.ids {
		_ = c.Close()
	}
}

func (ps *peerings) start() {
	ps.tasks.Go(func(ctx context.Context) {
		for s, err := ps.listener.Accept(ctx); err == nil; s, err = ps.listener.Accept(ctx) {
			if !ps.tasks.Go(func(ctx context.Context) { ps.run(ctx, s) }) {
				s.Close()
			}
		}
	})
}

func (ps *peerings) run(ctx context.Context, s *broadcast.Session) {
	defer s.Close()
	if info, ok := ps.greet(ctx, s); ok && ps.serve(ctx, s.Peer(), info, &peeringLink{ps, s}) {
		_ = ps.node.Broadcaster().Disconnect(s.Validator(), errStopped.Error(), ps.cfg.HoldOff)
	}
}

// greet repeats the hello until it succeeds or the peering ends.
func (ps *peerings) greet(ctx context.Context, s *broadcast.Session) (_ p2p.DefaultNodeInfo, ok bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ps.tasks.Go(func(context.Context) {
		select {
		case <-s.Done():
			cancel()
		case <-ctx.Done():
		}
	})
	var backoff wait.Backoff
	var refused refusals
	for {
		info, err := ps.hello(ctx, s.Peer(), peeringHello)
		if err == nil {
			err = ps.refusal(s.Peer(), true)
		}
		if err == nil {
			return info, true
		}
		refused.note(ps.pair, s.Peer(), err)
		if !wait.Sleep(ctx, backoff.Next(firstRetry, slowestRetry)) {
			return info, false
		}
	}
}

type peeringLink struct {
	peerings *peerings
	session  *broadcast.Session
}

func (l *peeringLink) send(ctx context.Context, channel byte, data []byte, waits bool) error {
	if waits {
		return l.session.SendWait(ctx, l.peerings.channels[channel], data)
	}
	return l.session.Send(ctx, l.peerings.channels[channel], data)
}

func (l *peeringLink) run(ctx context.Context, deliver func(byte, []byte) error) error {
	for {
		d, err := l.session.Receive(ctx)
		if err == nil {
			err = deliver(l.peerings.ids[d.Channel], d.Payload)
		}
		if err != nil {
			return err
		}
	}
}

func (l *peeringLink) validator() peerstore.Key { return l.session.Validator() }

func (l *peeringLink) ip() net.IP {
	if ip, err := manet.ToIP(l.session.RemoteAddr()); err == nil {
		return ip
	}
	return net.IPv4zero
}
