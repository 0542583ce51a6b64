package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/api/foggara/v1/foggarav1connect"
)

// appendSteadily appends numbered records through the API, whether the writer
// is up or not. Stopping it returns the number of each acknowledged LSN.
func appendSteadily(writer *home) (stop func() map[uint64]int) {
	logs := foggarav1connect.NewLogServiceClient(writer.client(), "http://foggara")
	ctx, cancel := context.WithCancel(writer.t.Context())
	acknowledged := map[uint64]int{}
	var running sync.WaitGroup
	running.Go(func() {
		const batch = 5
		for next := 0; ctx.Err() == nil; next += batch {
			req := &foggarav1.LogAppendRequest{Name: "blocks"}
			for i := range batch {
				req.Records = append(req.Records, &foggarav1.LogRecord{Payload: fmt.Append(nil, next+i)})
			}
			if res, err := logs.Append(ctx, connect.NewRequest(req)); err == nil {
				var last uint64
				_, _ = fmt.Sscanf(res.Msg.Bookmark, "1:%d", &last)
				for i := range batch {
					acknowledged[last-batch+1+uint64(i)] = next + i
				}
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	return func() map[uint64]int {
		cancel()
		running.Wait()
		return acknowledged
	}
}

func TestEveryAcknowledgedRecordReachesTheLeafThroughKills(t *testing.T) {
	t.Parallel()
	chain := startNodes(t, 4)
	writer, leaf := chain[0], chain[3]
	writer.log("create").ok()
	for i, h := range chain[1:] {
		h.follow(chain[i], writer)
	}
	stop := appendSteadily(writer)
	defer stop()

	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	// Each node alone, in any order, and then two at once.
	var rounds [][]int
	for _, i := range random.Perm(4) {
		rounds = append(rounds, []int{i})
	}
	for _, victims := range append(rounds, random.Perm(4)[:2]) {
		// A record newer than the last restart shows that the whole chain flows.
		next := fmt.Sprint("1:", writer.logStatus().Applied+1)
		leaf.log("read", "--wait", next, "--start", next[2:]).ok()
		time.Sleep(time.Duration(random.Int64N(int64(200 * time.Millisecond))))
		for _, i := range victims {
			chain[i].kill()
		}
		for _, i := range victims {
			chain[i].start()
		}
	}
	acknowledged := stop()
	require.NotEmpty(t, acknowledged)

	last := writer.appendLines("999999999")
	records := decodeLines[logRecord](t, leaf.log("read", "--json", "--wait", last).ok())
	previous := -1
	for i, r := range records {
		var number int
		_, err := fmt.Sscan(string(r.Payload), &number)
		require.NoError(t, err)
		require.Equal(t, uint64(i+1), r.LSN)
		require.Greater(t, number, previous, "LSN %d is a repeat or out of order", r.LSN)
		previous = number
	}
	for lsn, number := range acknowledged {
		require.Equal(t, fmt.Sprint(number), string(records[lsn-1].Payload), "LSN %d", lsn)
	}

	writer.waitConfirmed(uint64(len(records)))
	digest := writer.logStatus().Digest
	for i, h := range chain[1:] {
		status := h.logStatus()
		require.Equal(t, digest, status.Digest)
		require.Equal(t, chain[i].id, status.Feeder)
		h.log("verify").ok()
	}
}
