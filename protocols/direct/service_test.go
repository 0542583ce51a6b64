package direct

import (
	"bytes"
	"io"
	"os"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/protocols/direct/internal/pb"
)

func FuzzInboundStream(f *testing.F) {
	protocols := []protocol.ID{streamProtocol, requestProtocol, pullProtocol}
	for i, first := range []proto.Message{&pb.Open{Name: "other", Token: 1}, &pb.Request{Name: "echo", Body: &pb.Body{Size: 1 << 20}}, &pb.Pull{Token: 1}} {
		var seed bytes.Buffer
		require.NoError(f, frame.Write(&seed, first))
		f.Add(uint8(i), seed.Bytes())
	}
	c := overTCP(f)
	require.NoError(f, c.b.Handle("echo", echo))
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		stream, err := c.a.host.NewStream(t.Context(), c.b.host.ID(), protocols[int(which)%len(protocols)])
		require.NoError(t, err)
		defer func() { _ = stream.Reset() }()
		_ = stream.SetDeadline(time.Now().Add(3 * stepTimeout))
		_, _ = stream.Write(data)
		_ = stream.CloseWrite()
		_, err = io.ReadAll(stream)
		require.False(t, os.IsTimeout(err), "the stream is answered or reset")
		_, err = c.a.Request(t.Context(), c.b.key, "echo", nil)
		require.NoError(t, err)
	})
}
