package core

import (
	"iter"
	"slices"
	"time"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	// maxContacts bounds the headers times the validators, since each pair has a contact.
	maxContacts = 1 << 18
	minHeaders  = 256
	// maxOriginHeaders bounds the messages that are kept of one origin.
	maxOriginHeaders = 1024
	// maxOrigins leaves room for the history of validators that have left, and may return.
	maxOrigins = 2 * peerstore.MaxValidators
)

// origin is what is kept of one validator's messages.
type origin struct {
	key      peerstore.Key
	messages []*message // oldest first
	bytes    int
	account  *flow.Account // open while it holds anything
	history  history
}

// store holds the messages, within bounds for each origin and for all. When all
// is taken, an origin that holds more gives way to one that holds less.
type store struct {
	originBytes, totalBytes int
	budget                  *flow.Budget
	maxHeaders              int
	self                    peerstore.Key
	counts                  *Counts

	byID    map[codeword.Hash]*message
	byKey   map[peerstore.Key]*origin
	origins []*origin
	bytes   int
	numbers uint64
}

func newStore(cfg Config, counts *Counts) store {
	return store{
		originBytes: cfg.OriginBytes, totalBytes: cfg.TotalBytes, budget: cfg.Budget, maxHeaders: minHeaders, counts: counts,
		byID: map[codeword.Hash]*message{}, byKey: map[peerstore.Key]*origin{},
	}
}

func (s *store) resize(set Set) {
	s.self, s.maxHeaders = set.Self, max(maxContacts/(set.Others+16), minHeaders)
	s.origins = slices.DeleteFunc(s.origins, func(o *origin) bool {
		if set.Has(o.key) || o.key == set.Self {
			return false
		}
		for len(o.messages) > 0 {
			s.drop(o.messages[0])
		}
		forget := len(s.byKey) > maxOrigins
		if forget {
			delete(s.byKey, o.key)
		}
		return forget
	})
}

func (s *store) origin(key peerstore.Key) *origin {
	o := s.byKey[key]
	if o == nil {
		o = &origin{key: key}
		s.byKey[key], s.origins = o, append(s.origins, o)
	}
	return o
}

func (s *store) all() iter.Seq[*message] {
	return func(yield func(*message) bool) {
		for _, o := range s.origins {
			for _, m := range o.messages {
				if !yield(m) {
					return
				}
			}
		}
	}
}

func (s *store) originHeaders() int { return min(maxOriginHeaders, s.maxHeaders/2) }

// takesOwn reports whether this node may send another message. It keeps to half
// of what its peers remember, so that they forget none that is still on its way.
func (s *store) takesOwn(now time.Time, o *origin) bool {
	behind := len(o.messages) - s.originHeaders()/2
	return behind < 0 || o.messages[behind].body == nil || o.messages[behind].spare(now)
}

// add keeps a header, in place of an older one if it must. It returns nil if
// this one is the one to go.
func (s *store) add(now time.Time, o *origin, id codeword.Hash, h *header) *message {
	s.numbers++
	m := &message{header: h, id: id, number: s.numbers, origin: o, born: now, touched: now, contacts: map[*peer]*contact{}}
	at, _ := slices.BinarySearchFunc(o.messages, m, (*message).compare)
	o.messages, s.byID[id] = slices.Insert(o.messages, at, m), m
	if len(o.messages) > s.originHeaders() {
		s.drop(o.messages[0])
	}
	for len(s.byID) > s.maxHeaders {
		most := o
		for _, other := range s.origins {
			if len(other.messages) > len(most.messages) && other.key != s.self {
				most = other
			}
		}
		s.drop(most.messages[0])
	}
	return s.byID[id]
}

// drop forgets a message.
func (s *store) drop(m *message) {
	s.release(m)
	if m.delivered {
		m.origin.history.add(m.Run, m.Sequence)
	} else if !m.unexpected {
		s.counts.Incomplete++
	}
	for p, c := range m.contacts {
		p.forget(c)
	}
	delete(s.byID, m.id)
	m.origin.messages = slices.DeleteFunc(m.origin.messages, func(other *message) bool { return other == m })
}

func (s *store) release(m *message) {
	if m.body == nil {
		return
	}
	s.give(m.origin, m.body.cost)
	m.body, m.waiting = nil, true
	for _, c := range m.contacts {
		c.out.stop()
		c.out.sent = 0 // a later body may have another share
	}
}

// take charges cost to o, and releases other messages if it must. An origin's
// only message may overdraw the node's budget, or other traffic could keep it out.
func (s *store) take(now time.Time, o *origin, cost int) bool {
	if cost > min(s.originBytes, s.totalBytes) {
		return false
	}
	for {
		var victim *message
		fits := s.bytes+cost <= s.totalBytes
		switch {
		case o.bytes+cost > s.originBytes:
			victim = s.spare(now, o)
		case fits && s.charge(o, cost, false):
			return true
		default:
			victim = s.victim(now, o.bytes+cost)
		}
		if victim == nil {
			return fits && o.bytes == 0 && s.charge(o, cost, true)
		}
		s.release(victim)
		s.counts.Evicted++
	}
}

func (s *store) charge(o *origin, cost int, force bool) bool {
	if o.bytes == 0 {
		o.account = s.budget.Open(flow.Queues)
	}
	if force {
		o.account.Force(cost)
	} else if !o.account.TryTake(cost) {
		s.give(o, 0)
		return false
	}
	o.bytes, s.bytes = o.bytes+cost, s.bytes+cost
	return true
}

func (s *store) give(o *origin, cost int) {
	o.account.Give(cost)
	if o.bytes, s.bytes = o.bytes-cost, s.bytes-cost; o.bytes == 0 {
		o.account.Close()
	}
}

// spare returns the oldest of o's messages that can lose its body. This node's
// own leave in order, so a later one that lies still is only waiting its turn.
func (s *store) spare(now time.Time, o *origin) *message {
	for _, m := range o.messages {
		switch {
		case m.body == nil:
		case m.spare(now):
			return m
		case m.own:
			return nil
		}
	}
	return nil
}

// victim picks from the origin that holds most among those with something to
// give: a spare message, or any if it holds more than the claimant would.
func (s *store) victim(now time.Time, claim int) (victim *message) {
	for _, o := range s.origins {
		if victim != nil && o.bytes <= victim.origin.bytes {
			continue
		}
		if m := s.spare(now, o); m != nil {
			victim = m
		} else if o.bytes > claim && o.key != s.self {
			for _, m := range o.messages {
				if m.body != nil {
					victim = m
				}
			}
		}
	}
	return victim
}
