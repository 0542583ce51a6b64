package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/foggara/foggara/protocols/broadcast"
)

const voteInterval = 5 * time.Millisecond

// votes sends a vote from the hub to the voter at a fixed pace, whether or not
// the earlier ones have arrived, and times each.
type votes struct {
	sent    atomic.Int64
	quit    chan struct{}
	stopped chan struct{}

	mu   sync.Mutex
	took []float64 // milliseconds, by the vote's number
}

func startVotes(ctx context.Context, e *env, c *cluster) (*votes, error) {
	v := &votes{quit: make(chan struct{}), stopped: make(chan struct{})}
	epoch := time.Now()
	err := c.receive(ctx, e, voter, func(m broadcast.Received) {
		now := time.Since(epoch)
		v.mu.Lock()
		defer v.mu.Unlock()
		if len(m.Payload) != messageSize || binary.LittleEndian.Uint64(m.Payload) != uint64(len(v.took)) {
			e.fail(fmt.Errorf("something else arrived in place of vote %d", len(v.took)))
			return
		}
		v.took = append(v.took, milliseconds(now-time.Duration(binary.LittleEndian.Uint64(m.Payload[8:]))))
	}, broadcast.Urgent)
	if err != nil {
		return nil, err
	}
	e.spawn(func() error {
		defer close(v.stopped)
		ticker := time.NewTicker(voteInterval)
		defer ticker.Stop()
		vote := make([]byte, messageSize)
		for {
			select {
			case <-ticker.C:
			case <-v.quit:
				return nil
			case <-ctx.Done():
				return nil
			}
			binary.LittleEndian.PutUint64(vote, uint64(v.sent.Load()))
			binary.LittleEndian.PutUint64(vote[8:], uint64(time.Since(epoch)))
			if err := c.broadcast(ctx, hub, broadcast.Message{Payload: vote}, c.keys[voter:voter+1]); err != nil {
				return err
			}
			v.sent.Add(1)
		}
	})
	return v, nil
}

// sleep waits for d, and on a starved machine until at least one vote has gone.
func (v *votes) sleep(ctx context.Context, d time.Duration) error {
	before := v.sent.Load()
	if err := sleep(ctx, d); err != nil {
		return err
	}
	return await(ctx, "a vote to be sent", func() bool { return v.sent.Load() > before })
}

// stop ends the voting and returns the time of every vote, once all have arrived.
func (v *votes) stop(ctx context.Context) ([]float64, error) {
	close(v.quit)
	<-v.stopped
	var took []float64
	err := await(ctx, "the last vote", func() bool {
		v.mu.Lock()
		defer v.mu.Unlock()
		took = v.took
		return len(took) == int(v.sent.Load())
	})
	return took, err
}
