// Package traffic puts sample load on a testnet, and times each delivery.
//
// All nodes share one clock, so a payload that carries its time of sending
// gives the one-way latency. Receivers hold both lanes of every validator.
package traffic

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

// Kind is what a workload sends.
type Kind string

// The kinds of workload.
const (
	// Votes has every sender broadcast on the urgent lane, each round.
	Votes Kind = "votes"
	// Proposals has the senders take turns to broadcast on the bulk lane.
	Proposals Kind = "proposals"
	// Appends has the log's writer append a record.
	Appends Kind = "log"
	// Heads has every sender announce a new head.
	Heads Kind = "heads"
)

// Channel is the way by which something was delivered.
type Channel string

// The channels.
const (
	Urgent Channel = "urgent"
	Bulk   Channel = "bulk"
	Log    Channel = "log"
	Gossip Channel = "heads"
)

// Channel returns the channel that workloads of this kind use.
func (k Kind) Channel() Channel {
	return map[Kind]Channel{Votes: Urgent, Proposals: Bulk, Appends: Log, Heads: Gossip}[k]
}

// MinSize is the smallest payload, which just holds the time of sending.
const MinSize = 32

// Topic is where sample heads are announced.
const Topic = "sample"

// Workload is a send that repeats.
type Workload struct {
	Kind  Kind
	Every time.Duration
	Size  int
	// From names the senders. Nil is the validator set as it stands.
	From []string
	// Start and Stop count from the start of the traffic. A zero Stop is never.
	Start, Stop time.Duration
}

// Delivery is one sample that reached one node.
type Delivery struct {
	Channel  Channel
	From, To string
	// Sent counts from the start of the traffic.
	Sent, Latency time.Duration
	Size          int
}

// Config says what to send and whom to tell. The functions are called from
// many goroutines, and hold up their node's receiving while they run.
type Config struct {
	Workloads  []Workload
	OnDelivery func(Delivery)
	// OnForeign, if set, gets the messages that are not samples.
	OnForeign func(to string, message broadcast.Received)
	// OnError gets each failure to send or to receive.
	OnError func(node string, err error)
}

type traffic struct {
	Config
	net   *testnet.Net
	start time.Time
	tag   string // tells this run's samples from everything else
	names map[peer.ID]string
	pasts map[*testnet.Member]*past
}

// past is what a member keeps over its runs. They never overlap, so it needs no lock.
type past struct {
	// fromStart is true during a run that began before the traffic did.
	fromStart bool
	// heads holds the latest sample heard from each origin.
	heads map[peer.ID]string
}

// Start runs the workloads until the testnet closes, and returns the time that
// they count from. A node that restarts carries on with them.
func Start(net *testnet.Net, cfg Config) time.Time {
	t := &traffic{Config: cfg, net: net, start: time.Now(), tag: "sample-" + rand.Text()[:8], names: Names(net), pasts: map[*testnet.Member]*past{}}
	for _, m := range net.Members() {
		t.pasts[m] = &past{fromStart: m.Node() != nil, heads: map[peer.ID]string{}}
	}
	net.Go(t.run)
	return t.start
}

// Names maps each member's peer ID to its name.
func Names(net *testnet.Net) map[peer.ID]string {
	names := map[peer.ID]string{}
	for _, m := range net.Members() {
		names[m.ID()] = m.Name()
	}
	return names
}

// sender is the traffic of one run of one node.
type sender struct {
	*traffic
	*past
	member *testnet.Member
	node   *node.Node
}

func (t *traffic) run(ctx context.Context, m *testnet.Member, n *node.Node) {
	s := sender{t, t.pasts[m], m, n}
	var wg sync.WaitGroup
	spawn := func(f func(context.Context) error) { wg.Go(func() { s.report(ctx, f(ctx)) }) }
	if !m.Key().IsZero() {
		spawn(s.receive)
	}
	if t.has(Appends) {
		spawn(s.tail)
	}
	if t.has(Heads) {
		spawn(s.watch)
	}
	for _, w := range t.Workloads {
		if w.From == nil || slices.Contains(w.From, m.Name()) {
			wg.Go(func() { s.repeat(ctx, w) })
		}
	}
	wg.Wait()
	s.fromStart = false
}

func (t *traffic) has(k Kind) bool {
	return slices.ContainsFunc(t.Workloads, func(w Workload) bool { return w.Kind == k })
}

func (s sender) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		s.OnError(s.member.Name(), err)
	}
}

// stamp returns a payload that is plain text, since users read the sample log.
func (t *traffic) stamp(size int) []byte {
	payload := bytes.Repeat([]byte{'.'}, max(size, MinSize))
	copy(payload, fmt.Sprintf("%s %016x", t.tag, int64(time.Since(t.start))))
	return payload
}

// delivered reports a sample, and says whether the payload was one.
func (s sender) delivered(c Channel, from string, payload []byte) bool {
	if len(payload) < MinSize || !bytes.HasPrefix(payload, []byte(s.tag)) {
		return false
	}
	sent, err := strconv.ParseInt(string(payload[len(s.tag)+1:MinSize]), 16, 64)
	if err == nil && from != s.member.Name() {
		at := time.Duration(sent)
		s.OnDelivery(Delivery{Channel: c, From: from, To: s.member.Name(), Sent: at, Latency: time.Since(s.start) - at, Size: len(payload)})
	}
	return err == nil
}
