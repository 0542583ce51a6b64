package core

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAReplayIsNotDeliveredAgain(t *testing.T) {
	w := newWorld(t, 1, 2)
	origin, receiver := w.nodes[0], w.nodes[1]
	sent := record(origin, receiver)
	payload := w.sendCopies(origin, 100)
	for _, pause := range []func(){
		func() { w.run(time.Second) },
		func() { w.skip(2 * Retention) },
		func() { receiver.believe(w.nodes[1:]); receiver.believe(w.nodes) },
	} {
		pause()
		for _, m := range *sent {
			require.NoError(t, w.hand(origin, receiver, m))
		}
		w.work(receiver)
		w.expect(1, payload, receiver)
	}
}

func TestHistoryCoversAllThatWasAddedInBoundedMemory(t *testing.T) {
	var h history
	var added [][2]uint64
	for r := rand.New(rand.NewPCG(1, 1)); len(added) < 300; {
		added = append(added, [2]uint64{r.Uint64N(100), 1 + r.Uint64N(100)})
		h.add(added[len(added)-1][0], added[len(added)-1][1])
		for _, a := range added {
			require.True(t, h.covers(a[0], a[1]))
		}
		require.LessOrEqual(t, len(h.highest), maxRuns)
	}
}

func TestAnOriginWhoseClockWasSetBackIsStillHeard(t *testing.T) {
	var h history
	h.add(2000, 7)
	require.False(t, h.covers(1000, 1))
}
