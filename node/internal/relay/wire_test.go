package relay

import (
	"bytes"
	"context"
	"io"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	v2 "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/pb"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
)

// scripted is a leg whose peer has said all that it will.
type scripted struct {
	io.Reader
	written bytes.Buffer
}

func (s *scripted) Write(p []byte) (int, error)    { return s.written.Write(p) }
func (*scripted) Close() error                     { return nil }
func (*scripted) CloseWrite() error                { return nil }
func (*scripted) SetDeadline(time.Time) error      { return nil }
func (*scripted) SetReadDeadline(time.Time) error  { return nil }
func (*scripted) SetWriteDeadline(time.Time) error { return nil }

// Only a well-formed request opens a leg, and only what follows it is passed on.
func FuzzAnswerHop(f *testing.F) {
	id := []byte(hosttest.New(f).ID())
	for _, kind := range []v2.HopMessage_Type{v2.HopMessage_CONNECT, v2.HopMessage_RESERVE} {
		var seed bytes.Buffer
		require.NoError(f, frame.Write(&seed, &v2.HopMessage{Type: &kind, Peer: &v2.Peer{Id: id}}))
		f.Add(append(seed.Bytes(), "payload"...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		rest := bytes.NewBuffer(bytes.Clone(data))
		var request v2.HopMessage
		valid := frame.Read(rest, &request, maxMessage) == nil && request.GetType() == v2.HopMessage_CONNECT
		to, err := peer.IDFromBytes(request.GetPeer().GetId())

		far, opened := &scripted{Reader: new(bytes.Buffer)}, false
		_ = answerHop(t.Context(), &scripted{Reader: bytes.NewReader(data)}, func(_ context.Context, id peer.ID) (pipe, error) {
			require.Equal(t, to, id)
			opened = true
			return far, nil
		})
		if require.Equal(t, valid && err == nil, opened); opened {
			require.Equal(t, rest.String(), far.written.String())
		}
		_ = answerStop(&scripted{Reader: bytes.NewReader(data)})
	})
}
