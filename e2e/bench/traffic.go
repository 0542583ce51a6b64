package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// stallTimeout is how long a message may take before it counts as lost.
	stallTimeout = 20 * time.Second
	// minLatencySamples keeps a median meaningful where one message takes most of a sample's time.
	minLatencySamples = 7
	warmUpRounds      = 3
)

// topology says who sends: each of the first senders nodes, to every other node.
// Two nodes are connected if one of them sends.
type topology struct{ nodes, senders int }

func star(receivers int) topology { return topology{nodes: receivers + 1, senders: 1} }
func allToAll(nodes int) topology { return topology{nodes: nodes, senders: nodes} }

// edges lists each connected pair once, as {dialer, listener}, in the order of the dialers.
func (t topology) edges() [][2]int {
	var edges [][2]int
	for j := range t.nodes {
		for i := range min(j, t.senders) {
			edges = append(edges, [2]int{j, i})
		}
	}
	return edges
}

type (
	// sendFunc sends payload from one node to all the others. It does not keep payload.
	sendFunc func(from int, payload []byte) error
	// deliverFunc is told of each message that reaches a node's application.
	deliverFunc func(to int, payload []byte)
)

// contender is one way of carrying messages.
type contender struct {
	name  string
	rival bool
	// window is the messages in flight in a throughput sample.
	window int
	// start returns once every node is connected and ready.
	start func(ctx context.Context, e *env, t topology, deliver deliverFunc) (sendFunc, error)
}

// traffic drives a contender in rounds, in which each sender sends one message,
// and accounts for every delivery.
type traffic struct {
	topology
	send    sendFunc
	fail    func(error)
	payload []byte
	rounds  uint64
	slots   []slot    // round r is in slots[r % len(slots)]
	tallies []counter // by receiver and sender
	stall   *time.Timer
}

// slot holds one round in flight.
type slot struct {
	missing atomic.Int64
	done    chan struct{}
	busy    bool
}

// counter sums a hash of the rounds that arrived, so a repeat cannot stand in for a loss.
type counter struct {
	sum atomic.Uint64
	_   [56]byte // a cache line each
}

func mix(round uint64) uint64 {
	x := (round + 1) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}

func newTraffic(t topology, window int, fail func(error)) *traffic {
	tr := &traffic{
		topology: t, fail: fail, payload: make([]byte, messageSize), stall: time.NewTimer(stallTimeout),
		slots: make([]slot, window), tallies: make([]counter, t.nodes*t.senders),
	}
	_, _ = rand.Read(tr.payload)
	for i := range tr.slots {
		tr.slots[i].done = make(chan struct{}, 1)
	}
	return tr
}

// startTraffic builds a contender's network and warms it up.
func startTraffic(ctx context.Context, e *env, c contender, t topology) (*traffic, error) {
	tr := newTraffic(t, c.window, e.fail)
	var err error
	if tr.send, err = c.start(ctx, e, t, tr.deliver); err != nil {
		return nil, err
	}
	for range warmUpRounds {
		if _, err := tr.timeRound(ctx); err != nil {
			return nil, err
		}
	}
	return tr, nil
}

func (tr *traffic) deliver(to int, payload []byte) {
	if len(payload) != messageSize {
		tr.fail(fmt.Errorf("node %d got a message of %d bytes", to, len(payload)))
		return
	}
	round, from := binary.LittleEndian.Uint64(payload), int(binary.LittleEndian.Uint32(payload[8:]))
	tr.tallies[to*tr.senders+from].sum.Add(mix(round))
	if s := &tr.slots[round%uint64(len(tr.slots))]; s.missing.Add(-1) == 0 {
		s.done <- struct{}{}
	}
}

// sendRound waits for the next slot to be free and starts a round in it.
func (tr *traffic) sendRound(ctx context.Context) (*slot, error) {
	s := &tr.slots[tr.rounds%uint64(len(tr.slots))]
	if err := tr.finish(ctx, s); err != nil {
		return nil, err
	}
	s.busy = true
	s.missing.Store(int64(tr.senders * (tr.nodes - 1)))
	binary.LittleEndian.PutUint64(tr.payload, tr.rounds)
	tr.rounds++
	for from := range tr.senders {
		binary.LittleEndian.PutUint32(tr.payload[8:], uint32(from))
		if err := tr.send(from, tr.payload); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (tr *traffic) finish(ctx context.Context, s *slot) error {
	if !s.busy {
		return nil
	}
	tr.stall.Reset(stallTimeout)
	select {
	case <-s.done:
		s.busy = false
		return nil
	case <-tr.stall.C:
		return fmt.Errorf("%d deliveries of a round are missing after %s", s.missing.Load(), stallTimeout)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (tr *traffic) timeRound(ctx context.Context) (time.Duration, error) {
	start := time.Now()
	s, err := tr.sendRound(ctx)
	if err == nil {
		err = tr.finish(ctx, s)
	}
	return time.Since(start), err
}

// verify waits for the rounds in flight and checks that each message arrived once everywhere.
func (tr *traffic) verify(ctx context.Context) error {
	for i := range tr.slots {
		if err := tr.finish(ctx, &tr.slots[i]); err != nil {
			return err
		}
	}
	var want uint64
	for round := range tr.rounds {
		want += mix(round)
	}
	for i := range tr.tallies {
		if to, from := i/tr.senders, i%tr.senders; to != from && tr.tallies[i].sum.Load() != want {
			return fmt.Errorf("node %d did not get each message of node %d exactly once", to, from)
		}
	}
	return nil
}

// latency returns the median milliseconds of a round, with one in flight at a time.
func (tr *traffic) latency(ctx context.Context, d time.Duration) (float64, error) {
	ms, err := medianLatency(d, func() (time.Duration, error) { return tr.timeRound(ctx) })
	if err != nil {
		return 0, err
	}
	return ms, tr.verify(ctx)
}

// medianLatency repeats once for d and returns the median in milliseconds.
func medianLatency(d time.Duration, once func() (time.Duration, error)) (float64, error) {
	var samples []float64
	for start := time.Now(); time.Since(start) < d || len(samples) < minLatencySamples; {
		took, err := once()
		if err != nil {
			return 0, err
		}
		samples = append(samples, milliseconds(took))
	}
	return median(samples), nil
}

// throughput keeps the window full for d, and returns the deliveries per second up to the last one.
func (tr *traffic) throughput(ctx context.Context, d time.Duration) (float64, error) {
	start, first := time.Now(), tr.rounds
	for time.Since(start) < d {
		if _, err := tr.sendRound(ctx); err != nil {
			return 0, err
		}
	}
	if err := tr.verify(ctx); err != nil {
		return 0, err
	}
	return float64(tr.rounds-first) * float64(tr.senders*(tr.nodes-1)) / time.Since(start).Seconds(), nil
}
