// Package broadcasttest has a mock Broadcaster and Receiver for testing an engine
// without a network. It counts targets as the real one does, and receives what
// the test gives it.
package broadcasttest

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/broadcast/internal/feed"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
)

// Mock is a broadcast.Broadcaster that records its calls, and a
// broadcast.Receiver that the test feeds. It is safe for concurrent use.
type Mock struct {
	mu         sync.Mutex
	reachable  []peerstore.Key // nil: everybody
	failOn     []peerstore.Key
	broadcasts []BroadcastCall
	sends      []SendCall

	peerings map[peerstore.Key]uint64 // the live one of each key, or 0 after Down
	numbered uint64
	inbox    [tally.Lanes][]broadcast.Received
	arrived  wait.Change
	events   feed.Feed[broadcast.Event]
	closed   bool
}

var _ broadcast.Broadcaster = (*Mock)(nil)

// BroadcastCall is one call of BroadcastToValidators, and what it returned.
type BroadcastCall struct {
	Message broadcast.Message
	Targets []peerstore.Key
	Result  broadcast.Result
	Err     error
}

// SendCall is one call of SendToValidator, and what it returned.
type SendCall struct {
	Target  peerstore.Key
	Message broadcast.Message
	Err     error
}

// NewMock returns a Mock that reaches everybody.
func NewMock() *Mock { return &Mock{} }

// SetReachable limits the Mock to keys; nil means everybody again. Any other
// key is skipped with broadcast.ErrNotFound, whatever SetFailOn says.
func (m *Mock) SetReachable(keys []peerstore.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reachable = slices.Clone(keys)
}

// SetFailOn makes messages to keys fail with broadcast.ErrQueueFull. Like a
// validator with a full queue, they still count as reachable.
func (m *Mock) SetFailOn(keys []peerstore.Key) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failOn = slices.Clone(keys)
}

// BroadcastToValidators records the call and counts its targets.
func (m *Mock) BroadcastToValidators(ctx context.Context, msg broadcast.Message, targets []peerstore.Key) (broadcast.Result, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	msg.Payload = bytes.Clone(msg.Payload)
	call := BroadcastCall{Message: msg, Targets: slices.Clone(targets)}
	if call.Err = tally.Check(ctx, uint8(msg.Lane), len(msg.Payload)); call.Err == nil {
		call.Result = broadcast.Result(tally.Broadcast(targets, m.send))
	}
	m.broadcasts = append(m.broadcasts, call)
	call.Result.FailedValidators = slices.Clone(call.Result.FailedValidators)
	return call.Result, call.Err
}

// SendToValidator records the call.
func (m *Mock) SendToValidator(ctx context.Context, target peerstore.Key, msg broadcast.Message) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	msg.Payload = bytes.Clone(msg.Payload)
	err := tally.Check(ctx, uint8(msg.Lane), len(msg.Payload))
	if err == nil {
		err = m.send(target)
	}
	m.sends = append(m.sends, SendCall{target, msg, err})
	return err
}

// ReachableValidatorCount counts the distinct targets that SetReachable allows, and that are not Down.
func (m *Mock) ReachableValidatorCount(targets []peerstore.Key) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return tally.Reachable(targets, func(key peerstore.Key) bool { return m.reaches(key) && !m.isDown(key) })
}

// IsValidatorReachable reports whether ReachableValidatorCount counts target.
func (m *Mock) IsValidatorReachable(target peerstore.Key) bool {
	return m.ReachableValidatorCount([]peerstore.Key{target}) == 1
}

// Broadcasts returns the calls of BroadcastToValidators, oldest first.
func (m *Mock) Broadcasts() []BroadcastCall {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.broadcasts)
}

// Sends returns the calls of SendToValidator, oldest first.
func (m *Mock) Sends() []SendCall {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.sends)
}

// BroadcastCount counts the calls of BroadcastToValidators, failed ones too.
func (m *Mock) BroadcastCount() int { return len(m.Broadcasts()) }

// SendCount counts the calls of SendToValidator, failed ones too.
func (m *Mock) SendCount() int { return len(m.Sends()) }

func (m *Mock) reaches(key peerstore.Key) bool {
	return m.reachable == nil || slices.Contains(m.reachable, key)
}

func (m *Mock) send(key peerstore.Key) error {
	switch {
	case !m.reaches(key):
		return broadcast.ErrNotFound
	case m.isDown(key):
		return broadcast.ErrUnreachable
	case slices.Contains(m.failOn, key):
		return broadcast.ErrQueueFull
	}
	return nil
}
