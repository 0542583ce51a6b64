package broadcast

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/foggara/foggara/protocols/flow"
)

// minHeartbeat keeps a peer from asking for a flood of heartbeats.
const minHeartbeat = 50 * time.Millisecond

// Config holds a Service's settings. A zero field takes its default.
type Config struct {
	// Pacer paces the bulk lane. Share it with the node's other bulk traffic.
	Pacer *flow.Pacer
	// Budget bounds all queues and inboxes together, beside the bounds below.
	// Share it with the node's other protocols. The default is none.
	Budget *flow.Budget
	// QueueMessages and QueueBytes bound what waits to be sent, per validator
	// and lane (16,384 messages, 32 MiB).
	QueueMessages, QueueBytes int
	// InboxBytes bounds what waits to be received, per sender and lane (8 MiB).
	// One message may exceed it.
	InboxBytes int
	// RateLimit is how many messages a second the application is handed from
	// one sender, with a burst of a tenth of that. The default is no limit.
	RateLimit int
	// Heartbeat is the time between heartbeats (2 s). A peering uses the
	// shorter of its two ends' settings.
	Heartbeat time.Duration
	// Timeout ends a peering whose heartbeats go unanswered while no backlog
	// of messages explains it (7 s).
	Timeout time.Duration
	// FlushTimeout bounds how long Close waits for queued messages (3 s).
	FlushTimeout time.Duration
}

func (c Config) withDefaults() (Config, error) {
	if min(c.QueueMessages, c.QueueBytes, c.InboxBytes, c.RateLimit) < 0 || min(c.Heartbeat, c.Timeout, c.FlushTimeout) < 0 {
		return c, errors.New("a broadcast setting is negative: use 0 for its default")
	}
	if c.Pacer == nil {
		c.Pacer = flow.NewPacer()
	}
	c.QueueMessages = cmp.Or(c.QueueMessages, 16384)
	c.QueueBytes = cmp.Or(c.QueueBytes, 32<<20)
	c.InboxBytes = cmp.Or(c.InboxBytes, flow.DefaultBuffer)
	c.Heartbeat = cmp.Or(c.Heartbeat, min(2*time.Second, c.Timeout/3), 2*time.Second)
	c.Timeout = cmp.Or(c.Timeout, max(7*time.Second, 3*c.Heartbeat))
	c.FlushTimeout = cmp.Or(c.FlushTimeout, 3*time.Second)
	if c.Heartbeat < minHeartbeat || c.Timeout < 3*c.Heartbeat {
		return c, fmt.Errorf("a heartbeat of %v and a timeout of %v cannot work: the heartbeat must be %v or more, and the timeout three times that",
			c.Heartbeat, c.Timeout, minHeartbeat)
	}
	return c, nil
}
