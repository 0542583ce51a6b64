package broadcast

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/flow"
)

// BenchmarkFanOut sends 256-byte messages to every receiver in a closed loop,
// over peerings and over the bare coalescing streams that are their ceiling.
func BenchmarkFanOut(b *testing.B) {
	for _, transport := range []string{"tcp", "quic"} {
		for _, receivers := range []int{10, 100} {
			b.Run(fmt.Sprintf("%s/%d/foggara", transport, receivers), func(b *testing.B) { fanOut(b, transport, receivers, peeringStar) })
			b.Run(fmt.Sprintf("%s/%d/bare", transport, receivers), func(b *testing.B) { fanOut(b, transport, receivers, bareStar) })
		}
	}
}

// A star calls arrived on each receiver for each message given to send.
type star func(b *testing.B, transport string, receivers int, arrived func(receiver int)) (send func([]byte))

func fanOut(b *testing.B, transport string, receivers int, build star) {
	const burst, bursts = 128, 8 // 1,024 messages in flight
	var finished [bursts]atomic.Int64
	counts, free := make([]int, 16*receivers), make(chan struct{}, bursts)
	send := build(b, transport, receivers, func(receiver int) {
		count := &counts[16*receiver] // a cache line each
		if *count++; *count%burst == 0 && finished[*count/burst%bursts].Add(1)%int64(receivers) == 0 {
			<-free
		}
	})
	payload := make([]byte, 256)
	for b.Loop() {
		free <- struct{}{}
		for range burst {
			send(payload)
		}
	}
	b.StartTimer()
	for range bursts {
		free <- struct{}{}
	}
	b.StopTimer()
	b.ReportMetric(float64(b.N*burst*receivers)/b.Elapsed().Seconds(), "deliveries/s")
}

func peeringStar(b *testing.B, transport string, receivers int, arrived func(int)) func([]byte) {
	c := onLoopback(b, transport, 1+receivers, Config{})
	hub := c.members[0]
	c.introduce(hub, c.members...)
	require.NoError(b, hub.WaitReachable(b.Context(), -1))
	for i, m := range c.members[1:] {
		go func() {
			for _, err := m.Receive(b.Context()); err == nil; _, err = m.Receive(b.Context()) {
				arrived(i)
			}
		}()
	}
	targets := hub.Targets()
	return func(payload []byte) {
		if result, err := hub.BroadcastToValidators(b.Context(), Message{Payload: payload}, targets); result.Delivered != receivers {
			b.Fatal(result, err)
		}
	}
}

type bareWriter struct {
	mu      sync.Mutex
	waiting []byte
	wake    chan struct{}
}

func bareStar(b *testing.B, transport string, receivers int, arrived func(int)) func([]byte) {
	hub := transports[transport](b, flow.Muxer())
	writers := make([]bareWriter, receivers)
	for i := range writers {
		leaf := transports[transport](b, flow.Muxer())
		leaf.SetStreamHandler("/bare", func(s network.Stream) {
			in := bufio.NewReaderSize(s, 64<<10)
			for size, err := binary.ReadUvarint(in); err == nil; size, err = binary.ReadUvarint(in) {
				if _, err := io.ReadFull(in, make([]byte, size)); err == nil {
					arrived(i)
				}
			}
		})
		hosttest.Connect(b, hub, leaf)
		s, err := hub.NewStream(b.Context(), leaf.ID(), "/bare")
		require.NoError(b, err)
		w := &writers[i]
		w.wake = make(chan struct{}, 1)
		b.Cleanup(func() { close(w.wake) })
		go func() {
			var batch []byte
			for range w.wake {
				w.mu.Lock()
				batch, w.waiting = w.waiting, batch[:0]
				w.mu.Unlock()
				_, _ = s.Write(batch)
			}
		}()
	}
	return func(payload []byte) {
		for i := range writers {
			w := &writers[i]
			w.mu.Lock()
			w.waiting = append(binary.AppendUvarint(w.waiting, uint64(len(payload))), payload...)
			w.mu.Unlock()
			wait.Signal(w.wake)
		}
	}
}
