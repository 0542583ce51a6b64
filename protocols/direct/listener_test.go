package direct

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestHTTPAndGRPCRunUnchanged(t *testing.T) {
	c := overQUIC(t)
	type text = wrapperspb.StringValue
	mux := http.NewServeMux()
	mux.HandleFunc("/who", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) })
	mux.Handle("/t.Echo/Echo", connect.NewBidiStreamHandler("/t.Echo/Echo", func(_ context.Context, s *connect.BidiStream[text, text]) error {
		for {
			if msg, err := s.Receive(); err != nil || s.Send(msg) != nil {
				return nil
			}
		}
	}))
	server := &http.Server{Handler: mux, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	l := c.b.listen(t, "http")
	go func() { _ = server.Serve(l) }()
	defer server.Close()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return c.a.Dial(ctx, c.b.key, "http") }

	one := &http.Client{Transport: &http.Transport{DialContext: dial}}
	defer one.CloseIdleConnections()
	for range 3 {
		res, err := one.Get("http://b/who")
		require.NoError(t, err)
		body, err := io.ReadAll(res.Body)
		require.NoError(t, errors.Join(err, res.Body.Close()))
		require.Equal(t, c.a.host.ID().String()+":http", string(body))
	}

	two := &http.Transport{DialContext: dial, Protocols: new(http.Protocols)}
	two.Protocols.SetUnencryptedHTTP2(true)
	defer two.CloseIdleConnections()
	stream := connect.NewClient[text, text](&http.Client{Transport: two}, "http://b/t.Echo/Echo", connect.WithGRPC()).CallBidiStream(t.Context())
	for _, size := range []int{1, 1 << 20} {
		require.NoError(t, stream.Send(wrapperspb.String(strings.Repeat("x", size))))
		msg, err := stream.Receive()
		require.NoError(t, err)
		require.Len(t, msg.Value, size)
	}
	require.NoError(t, errors.Join(stream.CloseRequest(), stream.CloseResponse()))
}

func TestAListenerServesValidatorsUnlessItIsOpened(t *testing.T) {
	simulate(t, func(t *testing.T, c *cluster) {
		m, b := c.member(), c.b.host.ID()
		closed, open := c.b.listen(t, "closed"), c.b.listen(t, "open", ForMembers())
		_, err := c.b.Listen("open")
		require.ErrorIs(t, err, ErrNameTaken)

		// The first dial also makes the connection, and overtakes the network check.
		client, err := m.DialPeer(t.Context(), b, "open")
		require.NoError(t, err)
		require.NoError(t, client.Close())
		time.Sleep(time.Second)
		server, err := open.Accept()
		require.NoError(t, err)
		require.Equal(t, Addr{Peer: m.host.ID(), Name: "open"}, server.RemoteAddr())
		_, err = server.Read(make([]byte, 1))
		require.Equal(t, io.EOF, err)

		_, err = m.DialPeer(t.Context(), b, "closed")
		require.ErrorIs(t, err, ErrForbidden)
		require.NoError(t, closed.Close())
		_, err = closed.Accept()
		require.ErrorIs(t, err, net.ErrClosed)
		_, err = c.a.Dial(t.Context(), c.b.key, "closed")
		require.ErrorIs(t, err, ErrUnknownName)
		stats := c.b.Stats()
		require.Equal(t, [2]uint64{1, 1}, [2]uint64{stats.Forbidden, stats.UnknownName})
	})
}

func TestMembersCannotTakeAValidatorsPlace(t *testing.T) {
	defer func(all int) { memberLimits.allStreams = all }(memberLimits.allStreams)
	memberLimits.allStreams = memberLimits.streams + 4
	simulate(t, func(t *testing.T, c *cluster) {
		l := c.b.listen(t, "open", ForMembers())
		fill := func(n node) (opened int) {
			for ; ; opened++ {
				if _, err := n.DialPeer(t.Context(), c.b.host.ID(), "open"); err != nil {
					require.ErrorIs(t, err, ErrBusy)
					return opened
				}
			}
		}
		require.Equal(t, memberLimits.streams, fill(c.member()))
		require.Equal(t, 4, fill(c.member()))
		require.Equal(t, validatorLimits.streams, fill(c.a))

		// Closing the listener cuts what it has not accepted.
		require.NoError(t, l.Close())
		time.Sleep(time.Second)
		require.Zero(t, c.b.Stats().OpenStreams+c.a.Stats().OpenStreams)
	})
}
