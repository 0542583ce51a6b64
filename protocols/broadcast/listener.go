package broadcast

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
)

// maxSessions is how many of one validator's peerings a Listener keeps. With
// that many unfinished, the validator gets no further one.
const maxSessions = 16

// ErrPeeringEnded means that the peering which a call was about has ended.
var ErrPeeringEnded = errors.New("the peering ended")

// Delivery is a message, or the start or end of the peering that brings messages.
type Delivery struct {
	// Received has only From and Peering for an event.
	Received
	// Channel is the message's, and nil for an event.
	Channel *Channel
	// Event is nil for a message.
	Event *Event
}

// Listener is the only receiver of some channels, and gives each validator's
// messages in order with its peerings: Up, that peering's messages, Down. Read it
// either with Next, in one loop, or with Accept, in one loop for each validator.
type Listener struct {
	s        *Service
	channels [tally.Lanes][]*Channel // by their lane

	sessions    map[peerstore.Key][]*Session // the unfinished ones, oldest first
	first, last *Session                     // the line of the oldest ones that have news for Next or Accept
	changed     wait.Change
	closed      bool
}

// Listen reserves channels, which may be lanes from [Service.Lane], and begins
// with the live peerings. Unread messages of peerings that ended before are
// dropped, and counted. It returns ErrLaneBusy if a channel has another receiver.
func (s *Service) Listen(channels ...*Channel) (*Listener, error) {
	if len(channels) == 0 || slices.ContainsFunc(channels, func(c *Channel) bool { return c == nil || c.s != s }) {
		return nil, fmt.Errorf("%w: Listen needs one or more channels of this Service", ErrInvalidChannel)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t, b := s.refresh(), s.inboxes
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range channels {
		if err := c.reservable(); err != nil {
			return nil, err
		}
	}
	l := &Listener{s: s, sessions: map[peerstore.Key][]*Session{}}
	for _, c := range channels {
		if m := c.mailbox; m.listener == nil {
			m.listener, l.channels[c.cfg.Lane] = l, append(l.channels[c.cfg.Lane], c)
			for m.first != nil {
				m.pop()
			}
		}
	}
	b.listeners = append(b.listeners, l)
	for _, r := range t.remotes {
		if p := r.live.Load(); p != nil {
			l.add(p)
		}
	}
	return l, nil
}

// Next waits for the next event or message, from each validator in turn.
func (l *Listener) Next(ctx context.Context) (Delivery, error) {
	b := l.s.inboxes
	b.mu.Lock()
	defer b.mu.Unlock()
	for {
		s, err := l.await(ctx)
		if err != nil {
			return Delivery{}, err
		}
		if !s.announced {
			s.announced = true
			s.wake()
			return deliveryOf(s.up), nil
		}
		if d, ok, drained := s.take(); ok {
			return d, nil
		} else if drained {
			s.finish()
			return deliveryOf(*s.down), nil
		}
	}
}

func deliveryOf(event Event) Delivery {
	return Delivery{Received: Received{From: event.Validator, Peering: event.Peering}, Event: &event}
}

// Accept waits for a peering to begin. A validator's next one comes only after
// this one's Close, and a Session that is not read holds up no other.
func (l *Listener) Accept(ctx context.Context) (*Session, error) {
	l.s.inboxes.mu.Lock()
	defer l.s.inboxes.mu.Unlock()
	s, err := l.await(ctx)
	if err == nil {
		s.accepted = true
	}
	return s, err
}

// await takes the first Session in line. It needs the inboxes' mu.
func (l *Listener) await(ctx context.Context) (*Session, error) {
	_ = l.changed.Until(ctx, &l.s.inboxes.mu, func() bool { return l.closed || l.first != nil })
	if l.closed {
		return nil, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s := l.first
	l.first, s.next, s.listed = s.next, nil, false
	return s, nil
}

// Close frees the channels and ends the Sessions, but no peering. Messages that
// were not received stay in their inboxes.
func (l *Listener) Close() {
	l.s.inboxes.mu.Lock()
	defer l.s.inboxes.mu.Unlock()
	l.stop()
}

// stop needs the inboxes' mu, as do add and wake. l may be nil.
func (l *Listener) stop() {
	if l == nil || l.closed {
		return
	}
	b := l.s.inboxes
	b.listeners = slices.DeleteFunc(b.listeners, func(other *Listener) bool { return other == l })
	l.closed = true
	l.changed.Notify()
	for key := range l.sessions {
		l.wake(key)
	}
	for _, c := range slices.Concat(l.channels[:]...) {
		c.mailbox.listener = nil
		for _, in := range c.mailbox.senders {
			if in.Stats().Waiting.Items > 0 {
				in.announce()
			}
		}
	}
}

func (l *Listener) add(p *peering) {
	s := &Session{l: l, p: p, up: p.event(Up)}
	for lane, channels := range l.channels {
		for _, c := range channels {
			s.inboxes[lane] = append(s.inboxes[lane], c.mailbox.senders[p.remote.key])
		}
	}
	l.sessions[p.remote.key] = append(l.sessions[p.remote.key], s)
	l.wake(p.remote.key)
}

func (l *Listener) wake(key peerstore.Key) {
	if sessions := l.sessions[key]; len(sessions) > 0 {
		sessions[0].wake()
	}
}

// began gives each Listener a Session for p.
func (b *inboxes) began(p *peering) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range b.listeners {
		l.add(p)
	}
}

// ended tells the Listeners that a peering's last message has arrived.
func (b *inboxes) ended(down Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, l := range b.listeners {
		for _, s := range l.sessions[down.Validator] {
			if s.up.Peering == down.Peering {
				s.down = &down
			}
		}
		l.wake(down.Validator)
	}
}

// behind reports whether a Listener has no room for another peering of key.
func (b *inboxes) behind(key peerstore.Key) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.listeners, func(l *Listener) bool { return len(l.sessions[key]) >= maxSessions })
}
