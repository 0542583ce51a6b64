package broadcasttest

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
)

var _ broadcast.Receiver = (*Mock)(nil)

// Up begins a peering with key and raises its event, unless one is live.
func (m *Mock) Up(key peerstore.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.up(key)
}

func (m *Mock) up(key peerstore.Key) {
	if m.peerings == nil {
		m.peerings = map[peerstore.Key]uint64{}
	}
	if m.peerings[key] == 0 {
		m.numbered++
		m.peerings[key] = m.numbered
		m.events.Publish(broadcast.Event{Kind: broadcast.Up, Validator: key, Peering: m.numbered})
	}
}

// Down ends the peering with key and raises its event, after an Up if key never
// had one. Until the next Up, sends to key fail with broadcast.ErrUnreachable.
func (m *Mock) Down(key peerstore.Key, reason string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.isDown(key) {
		m.up(key)
		m.events.Publish(broadcast.Event{Kind: broadcast.Down, Validator: key, Peering: m.peerings[key], Reason: reason})
		m.peerings[key] = 0
	}
}

func (m *Mock) isDown(key peerstore.Key) bool {
	peering, known := m.peerings[key]
	return known && peering == 0
}

// Deliver makes a copy of msg arrive from a validator, after an Up if that has
// no live peering. It refuses what a real sender would.
func (m *Mock) Deliver(from peerstore.Key, msg broadcast.Message) error {
	if err := tally.Check(context.Background(), uint8(msg.Lane), len(msg.Payload)); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.up(from)
	m.inbox[msg.Lane] = append(m.inbox[msg.Lane], broadcast.Received{From: from, Lane: msg.Lane, Payload: bytes.Clone(msg.Payload), Peering: m.peerings[from]})
	m.arrived.Notify()
	return nil
}

// Receive waits for a message from Deliver: urgent ones first, and then in their order.
func (m *Mock) Receive(ctx context.Context) (broadcast.Received, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.arrived.Until(ctx, &m.mu, func() bool { return m.closed || len(m.inbox[broadcast.Urgent])+len(m.inbox[broadcast.Bulk]) > 0 })
	if m.closed {
		return broadcast.Received{}, broadcast.ErrClosed
	}
	for lane, waiting := range m.inbox {
		if len(waiting) > 0 && ctx.Err() == nil {
			m.inbox[lane] = waiting[1:]
			return waiting[0], nil
		}
	}
	return broadcast.Received{}, ctx.Err()
}

// Watch returns a Watcher with an Up event for each live peering, and then every change.
func (m *Mock) Watch() *broadcast.Watcher {
	m.mu.Lock()
	defer m.mu.Unlock()
	var live []broadcast.Event
	for key, peering := range m.peerings {
		if peering != 0 {
			live = append(live, broadcast.Event{Kind: broadcast.Up, Validator: key, Peering: peering})
		}
	}
	slices.SortFunc(live, func(a, b broadcast.Event) int { return cmp.Compare(a.Peering, b.Peering) })
	return (*broadcast.Watcher)(m.events.Watch(live))
}

// Close makes Receive, and each Watcher after its last event, return broadcast.ErrClosed.
func (m *Mock) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	m.arrived.Notify()
	m.events.Close()
	return nil
}
