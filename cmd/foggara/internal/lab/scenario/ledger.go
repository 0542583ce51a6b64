package scenario

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
)

// What stands in a message's row in place of a latency.
const (
	notDue  time.Duration = -1 - iota // the node was down, faulty, or no target
	awaited                           // due, and accepted for sending
	refused                           // due, and never sent
)

// never is the latency of what did not arrive: longer than any other.
const never = time.Duration(1<<63 - 1)

// message is a sample, and what became of it at each node.
type message struct {
	traffic.Sample
	// set is the validator set when it was sent.
	set []string
	// row has an entry for each node, in the scenario's order.
	row []time.Duration
	// previous is the sender's message before this one, on the same channel.
	previous *message
	// versions notes whether the first and the second version have arrived anywhere.
	versions [2]bool
}

// source is one sender on one channel.
type source struct {
	channel traffic.Channel
	from    string
}

// audience says whom a sample is for, and whether one of its receivers counts.
type audience func(traffic.Sample) (set []string, due func(node string) bool)

// ledger records every sample from its sending on, so that one which never
// arrives is counted too.
type ledger struct {
	nodes    []string
	index    map[string]int
	audience audience

	mu         sync.Mutex // guards the rest, until the nodes have stopped
	messages   map[traffic.Channel][]*message
	bySent     map[time.Duration]*message
	latest     map[source]*message
	skipped    map[traffic.Channel]int
	deliveries int
}

func newLedger(nodes []string, audience audience) *ledger {
	l := &ledger{
		nodes: nodes, index: map[string]int{}, audience: audience,
		messages: map[traffic.Channel][]*message{}, bySent: map[time.Duration]*message{},
		latest: map[source]*message{}, skipped: map[traffic.Channel]int{},
	}
	for i, name := range nodes {
		l.index[name] = i
	}
	return l
}

func (l *ledger) Sent(s traffic.Sample) {
	set, due := l.audience(s)
	m, targets := &message{Sample: s, set: set}, set
	if s.Channel.ToAll() {
		targets = l.nodes
	}
	for _, name := range targets {
		for len(m.row) <= l.index[name] {
			m.row = append(m.row, notDue)
		}
		if name != s.From && due(name) {
			m.row[l.index[name]] = awaited
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	from := source{s.Channel, s.From}
	m.previous, l.latest[from], l.bySent[s.Sent] = l.latest[from], m, m
	l.messages[s.Channel] = append(l.messages[s.Channel], m)
}

func (l *ledger) Refused(s traffic.Sample, to string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m := l.bySent[s.Sent]; m.at(l.index[to]) == awaited {
		m.row[l.index[to]] = refused
	}
}

func (l *ledger) Skipped(c traffic.Channel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.skipped[c]++
}

func (l *ledger) Delivered(d traffic.Delivery) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m, to := l.bySent[d.Sent], l.index[d.To]
	if m == nil || to >= len(m.row) {
		return
	}
	// Records and heads wait for a node that was down, and count with that wait.
	if m.row[to] == notDue {
		if _, due := l.audience(m.Sample); !m.Channel.ToAll() || !due(d.To) {
			return
		}
	}
	m.versions[0], m.versions[1] = m.versions[0] || !d.Other, m.versions[1] || d.Other
	if m.row[to] >= 0 {
		return
	}
	l.deliveries++
	m.row[to] = d.Latency
	// A head replaces the earlier ones, which have arrived when it has.
	for p := m.previous; m.Channel == traffic.HeadsTopic && p != nil && p.at(to) < 0; p = p.previous {
		if p.at(to) == awaited {
			p.row[to] = d.Latency + m.Sent - p.Sent
		}
	}
}

func (m *message) at(node int) time.Duration {
	if node >= len(m.row) {
		return notDue
	}
	return m.row[node]
}

// progress counts the deliveries so far, and reports whether more may come.
// possible says whether a node can still get something from a source.
func (l *ledger) progress(possible func(from source, to string) bool) (deliveries int, pending bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for from, last := range l.latest {
		inOrder := from.channel == traffic.Urgent || from.channel == traffic.Bulk || from.channel.ToAll()
		for i, to := range l.nodes {
			m := last
			// What was sent before a message that arrived in order will not come after it.
			for m != nil && m.at(i) != awaited && (m.at(i) < 0 || !inOrder) {
				m = m.previous
			}
			if m != nil && m.at(i) == awaited && possible(from, to) {
				return l.deliveries, true
			}
		}
	}
	return l.deliveries, false
}

// latencies returns, sorted, those of a channel's due or made deliveries that
// keep accepts. One that did not arrive has the latency never.
func (l *ledger) latencies(c traffic.Channel, keep func(m *message, to string) bool) []time.Duration {
	var out []time.Duration
	for _, m := range l.messages[c] {
		for i, latency := range m.row {
			if latency == notDue || !keep(m, l.nodes[i]) {
				continue
			}
			if latency < 0 {
				latency = never
			}
			out = append(out, latency)
		}
	}
	slices.Sort(out)
	return out
}

// untilAll is the time until every node that it was due at had the message.
func (m *message) untilAll() (longest time.Duration) {
	for _, latency := range m.row {
		if latency == awaited || latency == refused {
			return never
		}
		longest = max(longest, latency)
	}
	return longest
}

// untilTwoThirds is the time until validators with more than two thirds of the
// set's weight had the message. Its sender has it from the start.
func (l *ledger) untilTwoThirds(m *message, weight func(string) uint64) time.Duration {
	type holder struct {
		since  time.Duration
		weight uint64
	}
	var holders []holder
	var total, held uint64
	for _, name := range m.set {
		total += weight(name)
		if name == m.From {
			holders = append(holders, holder{0, weight(name)})
		} else if since := m.at(l.index[name]); since >= 0 {
			holders = append(holders, holder{since, weight(name)})
		}
	}
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(a.since, b.since) })
	for _, h := range holders {
		if held += h.weight; held > total*2/3 {
			return h.since
		}
	}
	return never
}

// arrived cuts what never arrived from sorted latencies.
func arrived(sorted []time.Duration) []time.Duration {
	n, _ := slices.BinarySearch(sorted, never)
	return sorted[:n]
}
