package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/protocols/broadcast"
)

const (
	// roundInterval is the least time from one payload to the next.
	roundInterval = 500 * time.Millisecond
	roundTimeout  = 5 * time.Minute
	ringInterval  = 20 * time.Millisecond
)

// rounds sends one payload at a time to a full mesh, each from the next origin.
type rounds struct {
	*cluster
	size, count int
	// honest counts the first nodes, which are the origins and are waited for.
	honest int
	by     string
	votes  bool
	// settle lets the traffic of joining pass, and a gossipsub mesh form.
	settle   time.Duration
	uploaded func(node int) int
}

type arrival struct {
	to      int
	at      time.Time
	payload []byte
}

func (r rounds) run(ctx context.Context, e *env) error {
	arrivals := make(chan arrival, 2*len(r.nodes))
	deliver := func(to int, payload []byte) {
		if to < r.honest {
			select {
			case arrivals <- arrival{to, time.Now(), payload}:
			case <-ctx.Done():
			}
		}
	}
	start := map[string]func(context.Context, *env, deliverFunc) (sendFunc, error){byCoded: r.coded, byDirect: r.direct, byGossipsub: r.gossipsub}
	send, err := start[r.by](ctx, e, deliver)
	if err == nil {
		err = sleep(ctx, r.settle)
	}
	if err != nil {
		return err
	}
	var votes ring
	if r.votes {
		if err := votes.start(ctx, e, r.cluster); err != nil {
			return err
		}
		if err := sleep(ctx, 2*roundInterval); err != nil {
			return err
		}
		e.record(idleColumn, votes.p99())
	}

	most := 0
	for round := range 1 + r.count {
		before := make([]int, r.honest)
		for i := range before {
			before[i] = r.uploaded(i)
		}
		took, err := r.round(ctx, send, round%r.honest, arrivals)
		if err == nil {
			// Some pause in any case, so that what is still sent counts for this round.
			err = sleep(ctx, max(roundInterval-took, roundInterval/2))
		}
		if err != nil {
			return fmt.Errorf("round %d: %w", round+1, err)
		}
		for i := range before {
			most = max(most, r.uploaded(i)-before[i])
		}
		if round == 0 {
			e.record(coldColumn, milliseconds(took))
		} else {
			e.record(lastColumn, milliseconds(took))
		}
	}
	if most < r.size {
		return fmt.Errorf("traffic went round the links: no node uploaded more than %d bytes", most)
	}
	e.record(uploadColumn, float64(most)/float64(r.size))
	if r.votes {
		e.record(loadedColumn, votes.p99())
	}
	return nil
}

// round returns the time until the last honest node has the payload.
func (r rounds) round(ctx context.Context, send sendFunc, origin int, arrivals <-chan arrival) (took time.Duration, err error) {
	payload := make([]byte, r.size)
	_, _ = rand.Read(payload)
	began, timeout := time.Now(), time.After(roundTimeout)
	if err := send(origin, payload); err != nil {
		return 0, err
	}
	for has := map[int]bool{origin: true}; len(has) < r.honest; {
		select {
		case a := <-arrivals:
			if has[a.to] || !bytes.Equal(a.payload, payload) {
				return 0, fmt.Errorf("node %d got something else, or the payload twice", a.to)
			}
			has[a.to], took = true, max(took, a.at.Sub(began))
		case <-timeout:
			return 0, fmt.Errorf("only %d of %d have the payload", len(has), r.honest)
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
	return took, nil
}

func (r rounds) coded(ctx context.Context, e *env, deliver deliverFunc) (sendFunc, error) {
	for i, n := range r.nodes {
		e.spawn(func() error {
			for {
				got, err := n.Coded().Receive(ctx)
				if err != nil {
					return err
				}
				deliver(i, got.Payload)
			}
		})
	}
	return func(from int, payload []byte) error {
		sent, err := r.nodes[from].Coded().Broadcast(ctx, payload)
		if err == nil && sent.Relays != len(r.nodes)-1 {
			err = fmt.Errorf("%d of %d others got a share", sent.Relays, len(r.nodes)-1)
		}
		return err
	}, nil
}

func (r rounds) direct(ctx context.Context, e *env, deliver deliverFunc) (sendFunc, error) {
	r.allocate = true
	for i := range r.nodes {
		if err := r.receive(ctx, e, i, func(m broadcast.Received) { deliver(i, m.Payload) }, broadcast.Bulk); err != nil {
			return nil, err
		}
	}
	return func(from int, payload []byte) error {
		return r.broadcast(ctx, from, broadcast.Message{Lane: broadcast.Bulk, Payload: payload}, slices.Delete(slices.Clone(r.keys), from, from+1))
	}, nil
}

// gossipsub is the default one, but for room for the payload. It has a protocol ID
// of its own, since the nodes run another instance for their heads.
func (r rounds) gossipsub(ctx context.Context, e *env, deliver deliverFunc) (sendFunc, error) {
	topics := make([]*pubsub.Topic, len(r.nodes))
	for i, n := range r.nodes {
		ps, err := pubsub.NewGossipSub(ctx, n.Host(), pubsub.WithMaxMessageSize(2*r.size),
			pubsub.WithGossipSubProtocols([]protocol.ID{"/bench/gossipsub"}, func(f pubsub.GossipSubFeature, _ protocol.ID) bool {
				return pubsub.GossipSubDefaultFeatures(f, pubsub.GossipSubID_v12)
			}))
		if err == nil {
			topics[i], err = subscribe(ctx, e, ps, n.ID(), func(payload []byte) { deliver(i, payload) })
		}
		if err != nil {
			return nil, err
		}
	}
	return func(from int, payload []byte) error { return topics[from].Publish(ctx, payload) }, nil
}

// ring has every node send votes to the next, and times them.
type ring struct {
	mu   sync.Mutex
	took []float64
}

func (v *ring) start(ctx context.Context, e *env, c *cluster) error {
	epoch := time.Now()
	for i := range c.nodes {
		err := c.receive(ctx, e, i, func(m broadcast.Received) {
			took := time.Since(epoch) - time.Duration(binary.LittleEndian.Uint64(m.Payload))
			v.mu.Lock()
			defer v.mu.Unlock()
			v.took = append(v.took, milliseconds(took))
		}, broadcast.Urgent)
		if err != nil {
			return err
		}
		e.spawn(func() (err error) {
			vote, next := broadcast.Message{Payload: make([]byte, messageSize)}, c.keys[(i+1)%len(c.keys)]
			for pause := ringInterval * time.Duration(i) / time.Duration(len(c.nodes)); err == nil; pause = ringInterval {
				if err = sleep(ctx, pause); err == nil {
					binary.LittleEndian.PutUint64(vote.Payload, uint64(time.Since(epoch)))
					err = c.nodes[i].Broadcaster().SendToValidator(ctx, next, vote)
				}
			}
			return err
		})
	}
	return nil
}

// p99 is that of the votes that have arrived since the last call.
func (v *ring) p99() float64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	took := v.took
	v.took = nil
	return percentile(took, 99)
}
