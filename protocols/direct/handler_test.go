package direct

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
)

func TestCancellingARequestCancelsItsHandler(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		ended := make(chan struct{}, 1)
		require.NoError(t, c.b.Handle("wait", func(ctx context.Context, _ Request) ([]byte, error) {
			<-ctx.Done()
			ended <- struct{}{}
			return nil, nil
		}))
		for _, size := range []int{0, 100 << 10} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_, err := c.a.Request(ctx, c.b.key, "wait", random(size))
			cancel()
			require.Equal(t, context.DeadlineExceeded, err)
			began := time.Now()
			<-ended
			require.Less(t, time.Since(began), 2*latency)
		}
		time.AfterFunc(time.Second, func() { _ = c.b.Close() })
		_, err := c.a.Request(t.Context(), c.b.key, "wait", nil)
		require.ErrorIs(t, err, ErrReset)
		<-ended
	})
}

func TestAFailedRequestSaysWhyAndSpoilsNoOther(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		require.NoError(t, c.b.Handle("odd", func(_ context.Context, r Request) ([]byte, error) {
			return nil, errors.New("no block " + string(r.Payload[:1]) + strings.Repeat(".", 1<<20))
		}))
		require.ErrorIs(t, c.b.Handle("odd", echo), ErrNameTaken)
		for payload, want := range map[string]string{"\x1b": `no block \x1b.`, "": "it panicked"} {
			_, err := c.a.Request(t.Context(), c.b.key, "odd", []byte(payload))
			failed, ok := errors.AsType[*HandlerError](err)
			require.True(t, ok, err)
			require.Contains(t, failed.Message, want)
		}
		_, err := c.member().RequestPeer(t.Context(), c.b.host.ID(), "odd", nil)
		require.ErrorIs(t, err, ErrForbidden)
		c.b.RemoveHandler("odd")
		_, err = c.a.Request(t.Context(), c.b.key, "odd", random(1<<20))
		require.ErrorIs(t, err, ErrUnknownName)
	})
}

func TestHandlersThatOutliveTheirRequestsStillCount(t *testing.T) {
	defer func(all int) { memberLimits.allRequests = all }(memberLimits.allRequests)
	memberLimits.allRequests = memberLimits.requests + 2
	simulate(t, func(t *testing.T, c *cluster) {
		release := make(chan struct{})
		defer close(release)
		require.NoError(t, c.b.Handle("stuck", func(context.Context, Request) ([]byte, error) { <-release; return nil, nil }, ForMembers()))
		fill := func(n node) (running int) {
			for ; ; running++ {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				_, err := n.RequestPeer(ctx, c.b.host.ID(), "stuck", nil)
				if cancel(); !errors.Is(err, context.DeadlineExceeded) {
					require.ErrorIs(t, err, ErrBusy)
					return running
				}
			}
		}
		require.Equal(t, memberLimits.requests, fill(c.member()))
		require.Equal(t, 2, fill(c.member()))
		require.Equal(t, validatorLimits.requests, fill(c.a))
	})
}

func TestAPeerThatBreaksTheRulesRunsNoHandler(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		require.NoError(t, c.b.Handle("echo", echo, ForMembers()))
		outsider := c.newHost()
		hosttest.Connect(t, outsider, c.b.host)
		ask := func(from host.Host, body *pb.Body) (*pb.Reply, error) {
			reply := new(pb.Reply)
			return reply, streams.Call(t.Context(), from.Network().ConnsToPeer(c.b.host.ID())[0], requestProtocol, time.Hour,
				&pb.Request{Name: "echo", Body: body, Validator: true},
				func(s *streams.Stream) error { return frame.Read(s, reply, maxMessageSize) })
		}
		reply, err := ask(outsider, nil)
		require.NoError(t, err)
		require.Equal(t, pb.Status_STATUS_FORBIDDEN, reply.Status)

		// A token that is offered and then never served.
		offer := c.a.offers.add(c.b.host.ID())
		defer offer.withdraw()
		for _, body := range []*pb.Body{{Size: 1 << 40}, {Size: 1 << 20}, {Size: 1 << 20, Token: offer.token}, {Inline: random(2 * maxInline)}} {
			began := time.Now()
			_, err := ask(c.a.host, body)
			require.Error(t, err)
			require.Less(t, time.Since(began), stallTimeout+time.Second)
		}
		require.Zero(t, c.b.Stats().RequestsHandled)
	})
}

func TestAHandlerEndsWhenItsSenderRunsAhead(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		ended := make(chan struct{})
		require.NoError(t, c.b.Handle("wait", func(ctx context.Context, _ Request) ([]byte, error) {
			<-ctx.Done()
			close(ended)
			return nil, nil
		}))
		request := &pb.Request{Name: "wait"}
		stream, err := streams.Open(t.Context(), c.a.host.Network().ConnsToPeer(c.b.host.ID())[0], requestProtocol, time.Hour, request)
		require.NoError(t, err)
		require.NoError(t, frame.Write(stream, request))
		began := time.Now()
		<-ended
		require.Less(t, time.Since(began), stepTimeout+time.Second)
		_ = stream.End(nil)
	})
}
