package simlink_test

import (
	"context"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/p2p/protocol/ping"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

func TestLoopbackHostsObeyLinksAndHearOutsiders(t *testing.T) {
	n := simlink.New(simlink.Config{})
	t.Cleanup(func() { _ = n.Close() })
	x, y := hosttest.NewQUIC(t, n.LoopbackOption(a)), hosttest.NewQUIC(t, n.LoopbackOption(b))
	outsider := hosttest.NewQUIC(t)
	hosttest.Connect(t, x, y)
	rtt := func(from, to host.Host, limit time.Duration) time.Duration {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		return (<-ping.Ping(ctx, from, to.ID())).RTT
	}
	n.SetLink(a, b, simlink.Link{Latency: 80 * time.Millisecond})
	require.GreaterOrEqual(t, rtt(x, y, time.Minute), 80*time.Millisecond)

	n.SetLink(a, b, simlink.Link{})
	n.Cut(a, b)
	require.Zero(t, rtt(x, y, 200*time.Millisecond))
	hosttest.Connect(t, outsider, x)
	require.Positive(t, rtt(outsider, x, time.Minute))
	n.Crash(a)
	require.Zero(t, rtt(outsider, x, 200*time.Millisecond))
}
