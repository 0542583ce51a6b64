// Package codedtest has a mock coded.Broadcaster for testing an engine without a
// network. It records what the engine sends, and hands it what the test delivers.
package codedtest

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded"
)

// Mock is a coded.Broadcaster with the default limit on payloads. It is safe for
// concurrent use.
type Mock struct {
	mu         sync.Mutex
	changed    wait.Change
	result     coded.Result
	err        error
	broadcasts [][]byte
	expected   []peerstore.Key // nil: everybody
	early      []coded.Received
	inbox      []coded.Received
}

var _ coded.Broadcaster = (*Mock)(nil)

// NewMock returns a Mock whose broadcasts succeed with an empty Result.
func NewMock() *Mock { return &Mock{} }

// SetResult sets what Broadcast returns. With an error, it records nothing.
func (m *Mock) SetResult(result coded.Result, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.result, m.err = result, err
}

// Broadcast records a copy of payload.
func (m *Mock) Broadcast(ctx context.Context, payload []byte) (coded.Result, error) {
	if len(payload) > coded.DefaultMaxPayload {
		return coded.Result{}, fmt.Errorf("%w: %d bytes", coded.ErrTooLarge, len(payload))
	}
	if err := ctx.Err(); err != nil {
		return coded.Result{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.err == nil {
		m.broadcasts = append(m.broadcasts, bytes.Clone(payload))
	}
	return m.result, m.err
}

// Broadcasts returns the payloads that were sent, oldest first.
func (m *Mock) Broadcasts() [][]byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.broadcasts)
}

// Deliver gives Receive a copy of payload, as soon as its origin is expected.
func (m *Mock) Deliver(from peerstore.Key, payload []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.early = append(m.early, coded.Received{From: from, Payload: bytes.Clone(payload)})
	m.admit()
}

// Expect limits the origins whose messages reach Receive; nil means all.
func (m *Mock) Expect(origins []peerstore.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expected = slices.Clone(origins)
	m.admit()
}

func (m *Mock) admit() {
	var early []coded.Received
	for _, msg := range m.early {
		if m.expected == nil || slices.Contains(m.expected, msg.From) {
			m.inbox = append(m.inbox, msg)
		} else {
			early = append(early, msg)
		}
	}
	m.early = early
	m.changed.Notify()
}

// Receive waits for a message from Deliver.
func (m *Mock) Receive(ctx context.Context) (coded.Received, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.changed.Until(ctx, &m.mu, func() bool { return len(m.inbox) > 0 }); err != nil {
		return coded.Received{}, err
	}
	msg := m.inbox[0]
	m.inbox = m.inbox[1:]
	return msg, nil
}
