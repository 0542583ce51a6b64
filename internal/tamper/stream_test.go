package tamper

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

func TestOnlyMisstatementsApplyBeyondRelayedData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const relayed, other = "/foggara/coded/1", "/foggara/peering/1"
		links, tamperer := simlink.New(simlink.Config{}), New()
		defer links.Close()
		defer tamperer.Close()
		bad, err := libp2p.New(links.Option(simlink.Addr(0)), tamperer.Option(), libp2p.NoListenAddrs, libp2p.DisableMetrics())
		require.NoError(t, err)
		defer bad.Close()
		good, err := links.NewHost(simlink.Addr(1))
		require.NoError(t, err)
		defer good.Close()
		received := make(chan []byte)
		for _, id := range []protocol.ID{relayed, other} {
			good.SetStreamHandler(id, func(s network.Stream) {
				data, _ := io.ReadAll(s)
				received <- data
			})
		}
		hosttest.Connect(t, bad, good)

		data := bytes.Repeat([]byte{7}, 1000)
		send := func(id protocol.ID, f Fault) ([]byte, time.Duration) {
			s, err := bad.NewStream(t.Context(), good.ID(), id)
			require.NoError(t, err)
			_, err = s.Write([]byte("hello"))
			require.NoError(t, err)
			tamperer.Set(f)
			began := time.Now()
			for range 2 {
				_, err = s.Write(data[:500])
				require.NoError(t, err)
			}
			require.NoError(t, s.CloseWrite())
			defer tamperer.Set(Fault{})
			return (<-received)[len("hello"):], time.Since(began).Round(time.Second)
		}
		got, took := send(other, Fault{Drop: true, Corrupt: true, Delay: time.Second})
		require.Equal(t, data, got)
		require.Zero(t, took)

		got, took = send(relayed, Fault{Delay: 2 * time.Second})
		require.Equal(t, data, got)
		require.Equal(t, 2*time.Second, took)

		got, _ = send(relayed, Fault{Corrupt: true})
		require.Len(t, got, len(data))
		require.Equal(t, 2, bytes.Count(got, []byte{8}))

		got, _ = send(relayed, Fault{Scatter: 1})
		require.Equal(t, 2, bytes.Count(got, []byte{6}))

		got, _ = send(relayed, Fault{Drop: true})
		require.Empty(t, got)

		data = append([]byte("\xf2\x03\x0a\xef\x03"), data...) // its first 500 bytes are a message with one field
		got, _ = send(other, Fault{Misstate: 1})
		require.Equal(t, 2, bytes.Count(got, []byte{6}))
	})
}
