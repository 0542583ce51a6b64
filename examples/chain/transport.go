package main

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ava-labs/simplex"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/coded"
)

// maxRecent is how many broadcasts are kept for resending: about eight rounds.
// A validator that is further behind asks for blocks instead.
const maxRecent = 32

// transport is Simplex's Communication. Simplex sends while it holds its lock,
// which needs no queue here: a send never blocks and never calls back.
type transport struct {
	committee
	net       *broadcast.Service
	proposals coded.Broadcaster
	// asked is set by the first request for blocks.
	asked atomic.Bool

	mu     sync.Mutex
	recent []broadcast.Message
}

// Broadcast ignores who was unreachable, since resend makes up for it. A
// proposal is large, so it goes by coded broadcast, unless that has no room.
func (t *transport) Broadcast(m *simplex.Message) {
	msg := encode(m)
	t.remember(msg)
	if m.VerifiedBlockMessage != nil {
		if _, err := t.proposals.Broadcast(context.Background(), msg.Payload); err == nil {
			return
		}
	}
	if _, err := t.net.BroadcastToValidators(context.Background(), msg, t.net.Targets()); err != nil {
		log.Debugw("not broadcast", "err", err)
	}
}

// Send carries requests and their answers. Simplex asks again if one is lost.
func (t *transport) Send(m *simplex.Message, to simplex.NodeID) {
	if m.ReplicationRequest != nil {
		t.asked.Store(true)
	}
	v, err := t.find(to)
	if err == nil {
		err = t.net.SendToValidator(context.Background(), v.Key, encode(m))
	}
	if err != nil {
		log.Debugw("not sent", "to", to, "err", err)
	}
}

// remember skips repeats, which in a long partition would push out the rest.
func (t *transport) remember(msg broadcast.Message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.ContainsFunc(t.recent, func(m broadcast.Message) bool { return bytes.Equal(m.Payload, msg.Payload) }) {
		t.recent = append(t.recent, msg)
		t.recent = t.recent[max(0, len(t.recent)-maxRecent):]
	}
}

// resend gives the recent broadcasts to each validator that comes up. Simplex
// sends a proposal or a vote only once, and can stall if it is lost. Foggara
// loses an accepted message only when a peering ends, so no timer is needed.
func (t *transport) resend(ctx context.Context) error {
	events := t.net.Watch()
	defer events.Close()
	for {
		event, err := events.Next(ctx)
		if err != nil {
			return err
		}
		if event.Kind == broadcast.Up {
			t.mu.Lock()
			for _, msg := range t.recent {
				_ = t.net.SendToValidator(ctx, event.Validator, msg) // If it is down again, another Up follows.
			}
			t.mu.Unlock()
		}
	}
}

// receive hands the messages of both lanes to the engine.
func (t *transport) receive(ctx context.Context, engine *simplex.Epoch) error {
	for {
		got, err := t.net.Receive(ctx)
		if err == nil {
			err = t.handle(engine, got.From, got.Payload)
		}
		if err != nil {
			return err
		}
	}
}

// receiveProposals does the same for coded messages.
func (t *transport) receiveProposals(ctx context.Context, engine *simplex.Epoch) error {
	for {
		got, err := t.proposals.Receive(ctx)
		if err == nil {
			err = t.handle(engine, got.From, got.Payload)
		}
		if err != nil {
			return err
		}
	}
}

// handle gives the engine a message, with its sender's verified key.
func (t *transport) handle(engine *simplex.Epoch, from peerstore.Key, payload []byte) error {
	m, err := decode(t.committee, payload)
	if err != nil {
		log.Warnw("unreadable message", "from", from, "err", err)
		return nil
	}
	// Simplex panics on an answer that comes before its first request, as
	// one to a request from before a restart does.
	if m.ReplicationResponse != nil && !t.asked.Load() {
		return nil
	}
	return engine.HandleMessage(m, from.Bytes())
}
