package direct

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRequestsOfEverySizeRunSideBySide(t *testing.T) {
	for _, c := range []*cluster{overQUIC(t), overTCP(t)} {
		require.NoError(t, c.b.Handle("echo", func(_ context.Context, r Request) ([]byte, error) {
			if r.From != c.a.key || r.Peer != c.a.host.ID() {
				return nil, errors.New("another sender")
			}
			return r.Payload, nil
		}))
		errs := make([]error, 100)
		var asking sync.WaitGroup
		for i := range errs {
			asking.Go(func() {
				payload := random([]int{0, i, maxInline, maxInline + 1, 3*maxPiece + i}[i%5])
				reply, err := c.a.Request(t.Context(), c.b.key, "echo", payload)
				if errs[i] = err; err == nil && !bytes.Equal(payload, reply) {
					errs[i] = errors.New("another reply")
				}
			})
		}
		asking.Wait()
		require.NoError(t, errors.Join(errs...))
		require.EqualValues(t, 100, c.b.Stats().RequestsHandled)
	}
}

func TestTheLargestRequestPassesTheSmallestBudget(t *testing.T) {
	c := overTCP(t)
	require.NoError(t, c.b.Handle("twice", func(_ context.Context, r Request) ([]byte, error) { return bytes.Repeat(r.Payload, 2), nil }))
	payload := random(MaxRequestSize + 1)
	_, err := c.a.Request(t.Context(), c.b.key, "twice", payload)
	require.ErrorIs(t, err, ErrTooLarge)
	reply, err := c.a.Request(t.Context(), c.b.key, "twice", payload[1:])
	require.NoError(t, err)
	require.True(t, bytes.Equal(bytes.Repeat(payload[1:], 2), reply))
}

func TestARequestTakesOneRoundTripAndKeepsItsStreamForAWhile(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		require.NoError(t, c.b.Handle("echo", echo))
		kept := func() (n int) {
			for _, stream := range c.b.host.Network().ConnsToPeer(c.a.host.ID())[0].GetStreams() {
				if stream.Protocol() == requestProtocol {
					n++
				}
			}
			return n
		}
		for range 3 {
			began := time.Now()
			_, err := c.a.Request(t.Context(), c.b.key, "echo", []byte("x"))
			require.NoError(t, err)
			require.Less(t, time.Since(began), 3*latency)
		}
		require.Equal(t, 1, kept())

		// The kept stream is no use on the next connection.
		require.NoError(t, c.a.host.Network().ClosePeer(c.b.host.ID()))
		_, err := c.a.Request(t.Context(), c.b.key, "echo", nil)
		require.NoError(t, err)
		time.Sleep(idleTimeout + time.Second)
		require.Zero(t, kept())
	})
}
