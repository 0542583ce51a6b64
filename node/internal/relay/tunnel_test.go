package relay

import (
	"context"
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestATunnelCarriesMoreCircuitsThanQUICHasStreams(t *testing.T) {
	node, relay := hosttest.NewQUIC(t), hosttest.NewQUIC(t)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	always := func() bool { return true }
	running.Add(1)
	relay.SetStreamHandler(tunnelProtocol, func(s network.Stream) {
		defer running.Done()
		if far, err := newTunnel(s, true); err == nil {
			_ = far.run(ctx, func() {}, always, func(_ context.Context, leg pipe) { _, _ = io.Copy(leg, leg) })
		}
	})
	hosttest.Connect(t, node, relay)
	stream, err := node.NewStream(ctx, relay.ID(), tunnelProtocol)
	require.NoError(t, err)
	near, err := newTunnel(stream, true)
	require.NoError(t, err)
	up := make(chan struct{})
	running.Go(func() { _ = near.run(ctx, func() { close(up) }, always, nil) })
	<-up

	legs := make([]pipe, 2000)
	for i := range legs {
		legs[i], err = near.leg(ctx)
		require.NoError(t, err)
		_, err = fmt.Fprintf(legs[i], "%04d", i)
		require.NoError(t, err)
	}
	for i, leg := range legs {
		echo := make([]byte, 4)
		_, err := io.ReadFull(leg, echo)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintf("%04d", i), string(echo))
	}
}
