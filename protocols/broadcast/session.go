package broadcast

import (
	"context"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
)

// Session is one peering, as a [Listener] accepts it. What it sends goes to that
// peering or to none, so a peer that has restarted gets nothing meant for its
// earlier self. It is safe for concurrent use.
type Session struct {
	l  *Listener
	p  *peering
	up Event

	// The inboxes' mu guards the rest.
	inboxes [tally.Lanes][]*inbox // in the order of the Listener's channels
	turn    [tally.Lanes]int
	down    *Event // set when the last message has arrived
	changed wait.Change
	next    *Session

	listed, announced, accepted, finished bool
}

// Validator returns the peer's verified key.
func (s *Session) Validator() peerstore.Key { return s.up.Validator }

// Peer returns the node that speaks for it.
func (s *Session) Peer() peer.ID { return s.up.Peer }

// Peering returns the peering's number, as in its events.
func (s *Session) Peering() uint64 { return s.up.Peering }

// RemoteAddr returns the peer's end of the connection.
func (s *Session) RemoteAddr() multiaddr.Multiaddr { return s.p.conn.RemoteMultiaddr() }

// Done is closed when the peering ends. Its messages may still be unread.
func (s *Session) Done() <-chan struct{} { return s.p.tasks.Context().Done() }

// Receive waits for the peer's next message: urgent ones first, and from each
// channel in turn. After the last one, its error matches ErrPeeringEnded.
func (s *Session) Receive(ctx context.Context) (d Delivery, err error) {
	b := s.l.s.inboxes
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		if s.finished || s.l.closed {
			return d, ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return d, err
		}
		var ok, drained bool
		_ = s.changed.Until(ctx, &b.mu, func() bool {
			if s.finished || s.l.closed {
				return true
			}
			d, ok, drained = s.take()
			return ok || drained
		})
		if ok {
			return d, nil
		} else if drained {
			return d, fmt.Errorf("%w: %s", ErrPeeringEnded, s.down.Reason)
		}
	}
}

// Send is Channel.Send on this peering. It returns ErrUnreachable once that has ended.
func (s *Session) Send(ctx context.Context, c *Channel, payload []byte) error {
	return s.send(ctx, c, payload, false)
}

// SendWait is Channel.SendWait on this peering.
func (s *Session) SendWait(ctx context.Context, c *Channel, payload []byte) error {
	return s.send(ctx, c, payload, true)
}

func (s *Session) send(ctx context.Context, c *Channel, payload []byte, waits bool) error {
	if c.s != s.l.s {
		return fmt.Errorf("%w %q: it belongs to another Service", ErrInvalidChannel, c.cfg.Name)
	}
	_, m, err := c.prepare(ctx, payload, waits)
	if err != nil {
		return err
	}
	return c.drops.count(c.sendOn(ctx, s.p, &m))
}

// Close ends the peering if it is still live, and drops its unread messages.
// [Service.Disconnect] before it gives a reason, and a time to hold the peer off.
func (s *Session) Close() {
	service := s.l.s
	service.mu.Lock()
	defer service.mu.Unlock()
	service.inboxes.mu.Lock()
	open := !s.finished && !s.l.closed
	if open {
		s.finish()
	}
	service.inboxes.mu.Unlock()
	if open {
		s.p.end("the application closed it")
	}
}

// take returns the peering's next message, or whether none will ever come. It
// needs the inboxes' mu, as do finish and wake.
func (s *Session) take() (d Delivery, ok, drained bool) {
	drained = s.down != nil
	for lane, inboxes := range s.inboxes {
		for range inboxes {
			i := s.turn[lane]
			s.turn[lane] = (i + 1) % len(inboxes)
			in, c := inboxes[i], s.l.channels[lane][i]
			if in.aside {
				drained = false
			} else if c.dropBefore(in, s.up.Peering) == s.up.Peering {
				if drained = false; c.s.inboxes.take(in, &d.Received, nil) {
					d.Channel = c
					return d, true, false
				}
			}
		}
	}
	return d, false, drained
}

// dropBefore drops in's messages of earlier peerings, and returns the peering of
// the next one, or 0.
func (c *Channel) dropBefore(in *inbox, peering uint64) uint64 {
	for {
		oldest, ok := in.Oldest()
		if !ok || oldest >= peering {
			return oldest
		}
		in.Take(nil)
		c.drops[dropPeeringEnded].Add(1)
	}
}

// finish makes way for the validator's next Session.
func (s *Session) finish() {
	l, key := s.l, s.up.Validator
	for lane, inboxes := range s.inboxes {
		for i, in := range inboxes {
			if !in.aside { // else the next Session drops them
				l.channels[lane][i].dropBefore(in, s.up.Peering+1)
			}
		}
	}
	s.finished = true
	s.changed.Notify()
	if l.sessions[key] = slices.DeleteFunc(l.sessions[key], func(other *Session) bool { return other == s }); len(l.sessions[key]) == 0 {
		delete(l.sessions, key)
	}
	l.wake(key)
}

func (s *Session) wake() {
	switch l := s.l; {
	case s.accepted:
		s.changed.Notify()
	case !s.listed:
		if s.listed = true; l.first == nil {
			l.first = s
		} else {
			l.last.next = s
		}
		l.last = s
		l.changed.Notify()
	}
}
