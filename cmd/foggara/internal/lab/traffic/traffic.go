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

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

// warmUp lets gossipsub form its mesh, and coded broadcast open its streams.
const warmUp = 3 * time.Second

// otherMark follows the tag, in place of a space, in the second version of a sample.
const otherMark = '!'

// Observer is told what becomes of the samples. It is called from many
// goroutines, and holds up their node while it runs.
type Observer interface {
	// Sent comes before any other call about the sample.
	Sent(Sample)
	// Refused means that the sender did not queue the sample for that node.
	Refused(s Sample, to string)
	Delivered(Delivery)
	// Skipped means that a sender was too slow for one of its rounds.
	Skipped(Channel)
}

// Config says what to send and whom to tell.
type Config struct {
	Observer
	Workloads []Workload
	Faults    []Fault
	// OnForeign, if set, gets the messages on the lanes that are not samples.
	OnForeign func(to string, message broadcast.Received)
	// OnError gets each failure to send or to receive.
	OnError func(node string, err error)
}

type traffic struct {
	Config
	members []*testnet.Member
	start   time.Time
	tag     string // tells this run's samples from everything else
	names   map[peer.ID]string
	pasts   map[*testnet.Member]*past

	mu       sync.Mutex
	nextSent time.Duration
}

// past is what a member keeps over its runs. They never overlap, so it needs no lock.
type past struct {
	// fromStart is true during a run that began before the traffic did.
	fromStart bool
	// read is the LSN of the last record that it has reported.
	read uint64
}

// Start runs the workloads until the testnet closes, and returns the time that
// they count from, which may lie ahead. A node that restarts carries on with them.
func Start(net *testnet.Net, cfg Config) time.Time {
	t := &traffic{Config: cfg, members: net.Members(), start: time.Now(), tag: "sample-" + rand.Text()[:8], names: Names(net), pasts: map[*testnet.Member]*past{}}
	if t.usesGossipsub() || t.uses(Coded) {
		t.start = t.start.Add(warmUp)
	}
	survey := TakeSurvey(net)
	for _, m := range t.members {
		t.pasts[m] = &past{fromStart: m.Node() != nil, read: survey.Head}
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
	topics map[Channel]*pubsub.Topic
	// spawn starts a task that the run waits for, and reports its error.
	spawn func(func(context.Context) error)
}

func (t *traffic) run(ctx context.Context, m *testnet.Member, n *node.Node) {
	s := &sender{traffic: t, past: t.pasts[m], member: m, node: n}
	var wg sync.WaitGroup
	defer func() {
		wg.Wait()
		s.fromStart = false
	}()
	s.spawn = func(f func(context.Context) error) { wg.Go(func() { s.report(ctx, f(ctx)) }) }
	if !m.Key().IsZero() {
		s.spawn(s.receive)
		if t.uses(Coded) {
			s.spawn(s.receiveCoded)
		}
		if t.usesGossipsub() {
			if err := s.joinGossipsub(ctx); err != nil {
				s.report(ctx, err)
				return
			}
		}
	}
	if t.uses(Log) {
		s.spawn(s.tail)
	}
	if t.uses(HeadsTopic) {
		s.spawn(s.watch)
	}
	for _, w := range t.Workloads {
		if w.From == nil || slices.Contains(w.From, m.Name()) {
			wg.Go(func() { s.repeat(ctx, w) })
		}
	}
	for _, f := range t.Faults {
		if f.Does == Flood && slices.Contains(f.Nodes, m.Name()) {
			wg.Go(func() { s.flood(ctx, f) })
		}
	}
}

func (t *traffic) uses(c Channel) bool {
	return slices.ContainsFunc(t.Workloads, func(w Workload) bool { return w.Channel == c })
}

func (t *traffic) usesGossipsub() bool { return t.uses(Gossipsub) || t.uses(GossipsubVotes) }

func (s *sender) report(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		s.OnError(s.member.Name(), err)
	}
}

// now is the time since the start, moved on by nanoseconds until it names one sample.
func (t *traffic) now() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.nextSent = max(t.nextSent, time.Since(t.start)) + 1
	return t.nextSent - 1
}

// payload is plain text, since users read the sample log.
func (t *traffic) payload(s Sample) []byte {
	payload := bytes.Repeat([]byte{'.'}, max(s.Size, MinSize))
	copy(payload, fmt.Sprintf("%s %016x", t.tag, int64(s.Sent)))
	return payload
}

func junk(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.Read(payload)
	return payload
}

// delivered reports a sample, and says whether the payload was one.
func (s *sender) delivered(c Channel, from string, payload []byte) bool {
	if len(payload) < MinSize || !bytes.HasPrefix(payload, []byte(s.tag)) {
		return false
	}
	sent, err := strconv.ParseInt(string(payload[len(s.tag)+1:MinSize]), 16, 64)
	if at := time.Duration(sent); err == nil && from != s.member.Name() {
		s.Delivered(Delivery{
			Sample: Sample{Channel: c, From: from, Sent: at, Size: len(payload)},
			To:     s.member.Name(), Latency: max(0, time.Since(s.start)-at), Other: payload[len(s.tag)] == otherMark,
		})
	}
	return err == nil
}
