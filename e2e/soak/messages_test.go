package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

// channel stands for a named channel, which makes the promises of a lane.
const channel broadcast.Lane = 2

var lanes = [...]broadcast.Lane{broadcast.Urgent, broadcast.Bulk, channel}

// messages makes every validator send numbered messages to every other, and
// enters all that they send, receive and watch in a ledger for each direction.
type messages struct {
	*soak
	watchers sync.WaitGroup

	mu      sync.Mutex
	ledgers map[pair]*ledger
	stalled map[string]chan struct{} // closed to resume
	lives   int
	quiet   bool
}

func startMessages(s *soak) *messages {
	m := &messages{soak: s, ledgers: map[pair]*ledger{}, stalled: map[string]chan struct{}{}}
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		if self.Key().IsZero() {
			return
		}
		m.mu.Lock()
		m.lives++
		life := m.lives
		m.mu.Unlock()

		// The watcher outlives the engine, to hear the Downs of a crash.
		b := n.Broadcaster()
		watcher := b.Watch()
		m.watchers.Go(func() { m.watch(self.Name(), life, watcher) })
		if !s.has(withMessages) {
			return
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		named, err := b.OpenChannel(broadcast.ChannelConfig{Name: "soak", Lane: lanes[s.seed%2]})
		if !s.check(err, self.Name()+" opens the channel") {
			return
		}
		wg.Go(func() { m.receive(ctx, self.Name(), life, b.Receive) })
		wg.Go(func() {
			m.receive(ctx, self.Name(), life, func(ctx context.Context) (broadcast.Received, error) {
				got, err := named.Receive(ctx)
				got.Lane = channel
				return got, err
			})
		})
		for rng := s.rand("messages " + self.Name()); wait.Sleep(ctx, between(rng, 0, 3*time.Second)); {
			for range 1 + rng.IntN(3) {
				m.send(self, b, named, lanes[rng.IntN(len(lanes))])
			}
		}
	})
	return m
}

// ledger needs m.mu.
func (m *messages) ledger(from, to string) *ledger {
	if m.ledgers[pair{from, to}] == nil {
		m.ledgers[pair{from, to}] = new(ledger)
	}
	return m.ledgers[pair{from, to}]
}

// send offers the lane's next message to each other validator, in the set or not.
func (m *messages) send(self *testnet.Member, b *broadcast.Service, named *broadcast.Channel, lane broadcast.Lane) {
	m.mu.Lock() // A send never blocks.
	defer m.mu.Unlock()
	for _, to := range m.net.Members() {
		if m.quiet || to == self || to.Key().IsZero() {
			continue
		}
		l := m.ledger(self.Name(), to.Name())
		var err error
		if data := payload(l.next(lane)); lane == channel {
			err = named.Send(context.Background(), to.Key(), data)
		} else {
			err = b.SendToValidator(context.Background(), to.Key(), broadcast.Message{Lane: lane, Payload: data})
		}
		switch {
		case err == nil:
			l.accept(lane, time.Now())
		case errors.Is(err, broadcast.ErrQueueFull):
			m.did("queue-full")
		case errors.Is(err, broadcast.ErrNoChannels) && m.misstates(to.Name()):
		case !errors.Is(err, broadcast.ErrUnreachable) && !errors.Is(err, broadcast.ErrUnverified) && !errors.Is(err, broadcast.ErrNotFound):
			m.violate("%s sends to %s: %v", self.Name(), to.Name(), err)
		}
	}
}

func (m *messages) receive(ctx context.Context, self string, life int, next func(context.Context) (broadcast.Received, error)) {
	for {
		got, err := next(ctx)
		if err != nil {
			if ctx.Err() == nil {
				m.violate("%s receives: %v", self, err)
			}
			return
		}
		m.mu.Lock()
		m.enter(m.nameOfKey(got.From), self, life, got)
		resumed := m.stalled[self]
		m.mu.Unlock()
		if resumed != nil {
			select {
			case <-resumed:
			case <-ctx.Done():
			}
		}
	}
}

// enter needs m.mu. A sender that misstates may give any message any lane.
func (m *messages) enter(from, self string, life int, got broadcast.Received) {
	if m.misstates(from) || m.lies(from) && bytes.Equal(got.Payload, junk) {
		return
	}
	label, _, _ := bytes.Cut(got.Payload, []byte(" "))
	number, _ := strconv.ParseUint(string(label), 10, 64)
	if !bytes.Equal(got.Payload, payload(number)) {
		m.violate("%s > %s: %s message %d is altered", from, self, got.Lane, number)
	}
	m.check(m.ledger(from, self).receive(got.Lane, number, peering{life, got.Peering}), from+" > "+self)
	m.did(withMessages)
}

func (m *messages) watch(self string, life int, watcher *broadcast.Watcher) {
	defer watcher.Close()
	for {
		event, err := watcher.Next(context.Background())
		if errors.Is(err, broadcast.ErrClosed) || !m.check(err, self+" watches") {
			return
		}
		other := m.nameOfKey(event.Validator)
		m.mu.Lock()
		err = m.ledger(other, self).observe(event.Kind, peering{life, event.Peering})
		if event.Kind == broadcast.Down {
			m.ledger(self, other).lose(event.Lost, time.Now())
			m.note("    %s: peering %d with %s is down, %d lost: %s", self, event.Peering, other, event.Lost, event.Reason)
		} else {
			m.note("    %s: peering %d with %s is up", self, event.Peering, other)
		}
		m.mu.Unlock()
		m.check(err, self+" watches "+other)
	}
}

// stall makes a validator stop receiving, after one more message.
func (m *messages) stall(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stalled[name] == nil {
		m.note("%s stops receiving", name)
		m.stalled[name] = make(chan struct{})
	}
}

func (m *messages) resume(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if resumed := m.stalled[name]; resumed != nil {
		close(resumed)
		delete(m.stalled, name)
	}
}

// finish waits until a new message has crossed every lane within the set, and then stops the traffic.
func (m *messages) finish(set []string) {
	everyLane := func(done func(*ledger, broadcast.Lane) bool) func() string {
		return func() string {
			m.mu.Lock()
			defer m.mu.Unlock()
			for p, l := range m.ledgers {
				for _, lane := range lanes {
					if slices.Contains(set, p.from) && slices.Contains(set, p.to) && !done(l, lane) {
						return fmt.Sprintf("%s > %s has %s message %d of %d", p.from, p.to, lane, l.last[lane].number, l.next(lane)-1)
					}
				}
			}
			return ""
		}
	}
	began := time.Now()
	m.await(settleLimit, "new messages", everyLane(func(l *ledger, lane broadcast.Lane) bool {
		number := l.last[lane].number
		return number > 0 && l.sent[lane][number-1].at.After(began)
	}))
	m.mu.Lock()
	m.quiet = true
	m.mu.Unlock()
	m.await(settleLimit, "the last messages", everyLane(func(l *ledger, lane broadcast.Lane) bool {
		return l.last[lane].number == l.next(lane)-1
	}))
}

// audit runs after the network has closed, when every event is in.
func (m *messages) audit() {
	for p, l := range m.ledgers {
		// A false receipt makes a lost message pass for a delivered one.
		if !m.misstates(p.from) && !m.misstates(p.to) {
			m.check(l.audit(), p.from+" > "+p.to)
		}
		if len(l.missing()) > 0 {
			m.did("message-lost")
		}
	}
}
