package soak

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/broadcast"
)

// ledger checks the messages from one validator to another, over all their
// restarts. Each lane's accepted messages are numbered from 1.
type ledger struct {
	// What the sender saw.
	sent   [len(lanes)][]sending
	losses []loss

	// What the receiver saw.
	last     [len(lanes)]arrival
	carriers []peering // those that brought messages
	downs    []peering
	latest   peering // of the last Up
	up       bool
}

// peering is a peering's number, and the life of the receiver that counted it.
type peering struct {
	life   int
	number uint64
}

type sending struct {
	at       time.Time
	received bool
}

type arrival struct {
	number uint64
	over   peering
}

type loss struct {
	at    time.Time
	count int
}

func (l *ledger) next(lane broadcast.Lane) uint64 { return uint64(len(l.sent[lane])) + 1 }

func (l *ledger) accept(lane broadcast.Lane, at time.Time) {
	l.sent[lane] = append(l.sent[lane], sending{at: at})
}

func (l *ledger) lose(count int, at time.Time) { l.losses = append(l.losses, loss{at, count}) }

func (l *ledger) receive(lane broadcast.Lane, number uint64, over peering) error {
	last := l.last[lane]
	if number == 0 || number >= l.next(lane) {
		return fmt.Errorf("%s message %d was never accepted", lane, number)
	}
	l.last[lane], l.sent[lane][number-1].received = arrival{number, over}, true
	if !slices.Contains(l.carriers, over) {
		l.carriers = append(l.carriers, over)
	}
	switch {
	case number <= last.number:
		return fmt.Errorf("%s message %d came after %d", lane, number, last.number)
	case over == last.over && number != last.number+1:
		return fmt.Errorf("a gap from %s message %d to %d within peering %d", lane, last.number, number, over.number)
	case over.life == last.over.life && over.number < last.over.number:
		return fmt.Errorf("%s message %d came over peering %d, after one over %d", lane, number, over.number, last.over.number)
	}
	return nil
}

// observe checks that the receiver's events alternate, under growing numbers.
func (l *ledger) observe(kind broadcast.EventKind, p peering) error {
	wasUp, before := l.up, l.latest
	if l.up = kind == broadcast.Up; l.up {
		l.latest = p
		if wasUp || p.life == before.life && p.number <= before.number {
			return fmt.Errorf("peering %d is up after peering %d, whose Down is missing or whose number is no lower", p.number, before.number)
		}
		return nil
	}
	l.downs = append(l.downs, p)
	if !wasUp || p != before {
		return fmt.Errorf("peering %d is down without being up", p.number)
	}
	return nil
}

// missing returns when each message that never arrived was accepted, in order.
func (l *ledger) missing() []time.Time {
	var times []time.Time
	for _, s := range slices.Concat(l.sent[:]...) {
		if !s.received {
			times = append(times, s.at)
		}
	}
	slices.SortFunc(times, time.Time.Compare)
	return times
}

// audit checks, once both nodes are closed, that the receiver had events for
// every peering, and that the sender's next Down counted each missing message.
func (l *ledger) audit() error {
	for _, p := range l.carriers {
		if !slices.Contains(l.downs, p) {
			return fmt.Errorf("peering %d brought messages, and had no Down", p.number)
		}
	}
	losses := slices.Clone(l.losses)
	for _, at := range l.missing() {
		// A message of the very instant of a Down may belong to the next peering.
		for len(losses) > 0 && (losses[0].at.Before(at) || losses[0].at.Equal(at) && losses[0].count == 0) {
			losses = losses[1:]
		}
		if len(losses) == 0 || losses[0].count == 0 {
			return fmt.Errorf("a message accepted at %s is missing, and the sender's next Down did not count it", at.UTC().Format("4:05.000"))
		}
		losses[0].count--
	}
	return nil
}

func TestLedgerFindsBrokenPromises(t *testing.T) {
	first, second := peering{1, 1}, peering{1, 2}
	for name, c := range map[string]struct {
		arrivals []arrival
		lost     int
		want     string
	}{
		"a counted gap between peerings": {[]arrival{{1, first}, {3, second}}, 1, ""},
		"an uncounted gap":               {[]arrival{{1, first}, {3, second}}, 0, "did not count"},
		"an uncounted tail":              {[]arrival{{1, first}}, 1, "did not count"},
		"a gap within a peering":         {[]arrival{{1, first}, {3, first}}, 1, "within peering"},
		"a duplicate":                    {[]arrival{{1, first}, {1, second}}, 2, "came after"},
		"a reordering":                   {[]arrival{{2, first}, {1, second}}, 2, "came after"},
		"an old peering's message":       {[]arrival{{1, second}, {2, first}}, 1, "after one over"},
		"an invention":                   {[]arrival{{4, first}}, 3, "never accepted"},
		"a peering without events":       {[]arrival{{1, peering{1, 3}}}, 2, "had no Down"},
	} {
		t.Run(name, func(t *testing.T) {
			l, at := new(ledger), time.Now()
			for range 3 {
				l.accept(broadcast.Bulk, at)
			}
			l.lose(c.lost, at.Add(time.Second))
			for _, p := range []peering{first, second} {
				require.NoError(t, l.observe(broadcast.Up, p))
				require.NoError(t, l.observe(broadcast.Down, p))
			}
			var err error
			for _, a := range c.arrivals {
				require.NoError(t, err)
				err = l.receive(broadcast.Bulk, a.number, a.over)
			}
			if err == nil {
				err = l.audit()
			}
			if c.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.want)
			}
		})
	}
}
