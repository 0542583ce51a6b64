package node_test

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/testnet"
)

// Nodes that start together dial each other, and close one of the two connections some seconds later.
func TestAStreamOutlivesTheSpareConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nodes, err := testnet.Start(t.Context(), testnet.Config{Validators: 3, Link: testnet.Link{Latency: 20 * time.Millisecond}})
		require.NoError(t, err)
		defer nodes.Close()
		var ends [][2]net.Conn
		spares := 0
		for _, to := range nodes.Members() {
			listener, err := to.Node().Direct().Listen("test")
			require.NoError(t, err)
			for _, from := range nodes.Members() {
				if from == to {
					continue
				}
				spares += len(from.Node().Host().Network().ConnsToPeer(to.ID())) - 1
				dialled, err := from.Node().Direct().Dial(t.Context(), to.Key(), "test")
				require.NoError(t, err)
				accepted, err := listener.Accept()
				require.NoError(t, err)
				ends = append(ends, [2]net.Conn{dialled, accepted})
			}
		}
		require.Positive(t, spares)
		time.Sleep(10 * time.Second)
		for _, end := range ends {
			require.NoError(t, end[0].Close())
			_, err := io.ReadAll(end[1])
			require.NoError(t, err)
		}
	})
}
