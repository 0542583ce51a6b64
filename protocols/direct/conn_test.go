package direct

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
)

func TestAStreamIsANetConn(t *testing.T) {
	for name, over := range map[string]func(testing.TB) *cluster{"QUIC": overQUIC, "TCP": overTCP} {
		t.Run(name, func(t *testing.T) {
			c := over(t)
			nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
				one, other := c.pair()
				return one, other, func() { _, _ = one.Close(), other.Close() }, nil
			})
		})
	}
}

func TestEachDirectionEndsByItself(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		client, server := c.pair()
		require.Equal(t, Addr{c.a.host.ID(), c.a.key, "pair"}, server.RemoteAddr())
		require.Equal(t, c.b.key, client.Key())
		_, err := client.Write([]byte("question"))
		require.NoError(t, errors.Join(err, client.CloseWrite()))
		_, err = client.Write([]byte("more"))
		require.ErrorIs(t, err, net.ErrClosed)
		got, err := io.ReadAll(iotest.OneByteReader(server))
		require.NoError(t, err)
		require.Equal(t, "question", string(got))

		// The answer outlives the Close of the stream, and of its service.
		answer := random(200 << 10)
		_, err = server.Write(answer)
		require.NoError(t, errors.Join(err, server.Close(), c.b.Close()))
		got, err = io.ReadAll(client)
		require.NoError(t, err)
		require.True(t, bytes.Equal(answer, got))
		hosttest.Eventually(t, time.Second, "the stream is gone", func() bool { return c.a.Stats().OpenStreams == 0 })
	})
}

func TestACutStreamNeverLooksWhole(t *testing.T) {
	for name, cut := range map[string]func(*cluster, *Conn){
		"reset":            func(_ *cluster, server *Conn) { server.Reset() },
		"service closed":   func(c *cluster, _ *Conn) { _ = c.b.Close() },
		"disconnected":     func(c *cluster, _ *Conn) { _ = c.b.host.Network().ClosePeer(c.a.host.ID()) },
		"dialer removed":   func(c *cluster, _ *Conn) { _ = c.b.store.SetValidators(c.set[1:]) },
		"listener removed": func(c *cluster, _ *Conn) { _ = c.a.store.SetValidators(c.set[:1]) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, c *cluster) {
				client, server := c.pair()
				cut(c, server)
				_, err := io.ReadAll(client)
				require.ErrorIs(t, err, ErrReset)
				require.NotErrorIs(t, err, io.EOF)
			})
		})
	}
}

func TestAnUnreadStreamStopsOnlyItself(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		data := random(8 << 20)
		var unread []*Conn
		var written []int
		for range 5 {
			client, server := c.pair()
			require.NoError(t, client.SetWriteDeadline(time.Now().Add(3*time.Second)))
			n, err := client.Write(data)
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.LessOrEqual(t, n, receiveBuffer+sendBuffer)
			require.NoError(t, client.Close())
			unread, written = append(unread, server), append(written, n)
		}
		require.NoError(t, c.b.Handle("echo", echo))
		began := time.Now()
		_, err := c.a.Request(t.Context(), c.b.key, "echo", nil)
		require.NoError(t, err)
		require.Less(t, time.Since(began), 3*latency)

		got, err := io.ReadAll(unread[4])
		require.NoError(t, err)
		require.True(t, bytes.Equal(data[:written[4]], got), "a timed-out Write counts exactly what arrives")
	})
}

func TestBusyStreamsShareByWeightAndDelayNoRequest(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		c.net.SetBandwidth(simlink.Addr(1), 20_000_000)
		l := c.b.listen(t, "bulk")
		var arrived [2]atomic.Int64
		var copying sync.WaitGroup
		defer copying.Wait()
		for i, weight := range []int{1, 3} {
			client, err := c.a.Dial(t.Context(), c.b.key, "bulk", WithWeight(weight))
			require.NoError(t, err)
			defer client.Close()
			server, err := l.Accept()
			require.NoError(t, err)
			defer server.Close()
			copying.Go(func() { _, _ = io.Copy(client, rand.NewChaCha8([32]byte{})) })
			copying.Go(func() {
				for buf := make([]byte, maxPiece); ; {
					n, err := server.Read(buf)
					if arrived[i].Add(int64(n)); err != nil {
						return
					}
				}
			})
		}
		require.NoError(t, c.b.Handle("echo", echo))
		time.Sleep(2 * time.Second)
		var slowest time.Duration
		for range 50 {
			began := time.Now()
			_, err := c.a.Request(t.Context(), c.b.key, "echo", nil)
			require.NoError(t, err)
			slowest = max(slowest, time.Since(began))
		}
		t.Logf("the slowest request took %s; %d and %d bytes arrived", slowest, arrived[0].Load(), arrived[1].Load())
		require.Less(t, slowest, 2*latency+30*time.Millisecond)
		require.InDelta(t, 3, float64(arrived[1].Load())/float64(arrived[0].Load()), 0.6)
	})
}
