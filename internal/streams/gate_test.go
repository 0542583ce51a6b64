package streams

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/internal/tasks"
)

const testProtocol = "/test/1"

type word = wrapperspb.StringValue

// echo runs test with connections from three clients to a server that repeats each
// hello, and then waits for the stream to end. It trusts the first client.
func echo(t *testing.T, test func(t *testing.T, gate *Gate, conns []network.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		links := simlink.New(simlink.Config{})
		defer links.Close()
		server, err := links.NewHost(simlink.Addr(0))
		require.NoError(t, err)
		defer server.Close()
		var conns []network.Conn
		for i := range 3 {
			h, err := links.NewHost(simlink.Addr(i + 1))
			require.NoError(t, err)
			defer h.Close()
			hosttest.Connect(t, h, server)
			conns = append(conns, h.Network().Conns()[0])
		}
		gate := &Gate{
			Tasks: tasks.New(t.Context()), Timeout: time.Minute, PerPeer: 2, Strangers: 3,
			Trusted: func(id peer.ID) bool { return id == conns[0].LocalPeer() },
		}
		defer gate.Tasks.Stop()
		server.SetStreamHandler(testProtocol, Hello(gate, 16, func(_ context.Context, s *Stream, hello *word) error {
			if hello.Value == "leave" {
				s.Leave()
			}
			if err := frame.Write(s, hello); err != nil {
				return err
			}
			_, err := io.Copy(io.Discard, s)
			return err
		}))
		test(t, gate, conns)
	})
}

// say leaves its stream open, and reports whether the hello was answered.
func say(t *testing.T, conn network.Conn, hello string) bool {
	s, err := Open(t.Context(), conn, testProtocol, time.Hour, &word{Value: hello})
	return err == nil && frame.Read(s, new(word), 64) == nil
}

func TestStrangersCannotTakeATrustedPeersPlace(t *testing.T) {
	echo(t, func(t *testing.T, gate *Gate, conns []network.Conn) {
		for range 2 {
			for i, turn := range []struct {
				client   int
				admitted bool
			}{{1, true}, {1, true}, {1, false}, {2, true}, {2, false}, {0, true}, {0, true}, {0, false}} {
				require.Equal(t, turn.admitted, say(t, conns[turn.client], "stay"), "turn %d", i)
			}
			time.Sleep(gate.Timeout + time.Second) // which frees every place
		}
	})
}

func TestAStreamThatLeavesOrFailsTakesNoPlace(t *testing.T) {
	echo(t, func(t *testing.T, gate *Gate, conns []network.Conn) {
		for range 5 {
			require.True(t, say(t, conns[1], "leave"))
			require.False(t, say(t, conns[1], "longer than the limit allows"))
			time.Sleep(time.Millisecond)
		}
		gate.Tasks.Stop()
		require.Empty(t, gate.places)
		require.False(t, say(t, conns[0], "too late"))
	})
}
