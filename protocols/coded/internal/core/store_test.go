package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/protocols/flow"
)

func tight(cfg *Config) { cfg.OriginBytes, cfg.TotalBytes = 100_000, 150_000 }

// The world checks the bounds at every step.
func TestOriginsThatNeverFinishCannotKeepAnotherOut(t *testing.T) {
	w := newWorld(t, 1, 7, tight)
	flooders, honest := w.nodes[:3], w.nodes[3:]
	var payloads []string
	for round := range 30 {
		for _, f := range flooders {
			f.cfg.OriginBytes, f.cfg.TotalBytes, f.store.originBytes, f.store.totalBytes = 1<<30, 1<<30, 1<<30, 1<<30
			w.send(f, 20_000)
			for _, to := range honest {
				w.carry(f, to, f.NextPiece(w.now, f.out[to]))
			}
			f.Close()
		}
		if round%5 == 4 {
			payloads = append(payloads, w.send(honest[0], 10_000))
		}
		w.run(10 * step)
	}
	w.run(time.Second)
	for _, payload := range payloads {
		w.expect(1, payload, honest[1:]...)
	}
	require.NotZero(t, honest[1].counts.NoRoom)
}

func TestAnOriginThatSendsTooFastIsRefusedAndLosesNothing(t *testing.T) {
	for name, size := range map[string]int{"bytes": 10_000, "headers": 8} {
		w := newWorld(t, 1, 4)
		if name == "bytes" {
			w = newWorld(t, 1, 4, tight)
		}
		origin, refused := w.nodes[0], 0
		var payloads []string
		for len(payloads) < min(200_000/size, 1200) {
			if _, err := origin.Plan(w.now, size, 3); err != nil {
				require.ErrorIs(t, err, ErrFull)
				refused++
				w.run(10 * step)
				continue
			}
			payloads = append(payloads, w.sendCopies(origin, size))
		}
		w.run(8 * time.Second)
		require.NotZero(t, refused, name)
		for _, payload := range payloads {
			w.expect(1, payload, w.nodes[1:]...)
		}
	}
}

func TestAMessagePassesWhileOtherTrafficTakesTheBudget(t *testing.T) {
	w := newWorld(t, 1, 4, func(cfg *Config) { cfg.Budget = flow.NewBudget(16 << 10) })
	for range 3 {
		payload := w.send(w.nodes[0], 50_000)
		w.run(time.Second)
		w.expect(1, payload, w.nodes[1:]...)
	}
	require.EqualValues(t, 2, w.nodes[1].counts.Evicted)
}

func TestAValidatorThatLeavesTheSetIsForgotten(t *testing.T) {
	w := newWorld(t, 1, 4)
	w.send(w.nodes[0], 5000)
	w.run(time.Second)
	n := w.nodes[1]
	n.believe(w.nodes[1:])
	require.Zero(t, n.store.bytes)
	require.Len(t, n.peers, 2)
	require.Len(t, n.queues, 2)
}
