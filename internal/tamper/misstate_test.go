package tamper

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/foggara/foggara/internal/frame"
)

func TestAMisstatedMessageIsWellFormedAndDiffersInOneField(t *testing.T) {
	const opening = "\x05/a/1\n"
	inner := &durationpb.Duration{Seconds: 1000, Nanos: 1000}
	outer, err := anypb.New(inner)
	require.NoError(t, err)
	outer.TypeUrl = ""
	write := bytes.NewBufferString(opening)
	require.NoError(t, frame.Write(write, outer))

	for range 100 {
		lie, ok := bytes.CutPrefix(misstateLast(write.Bytes()), []byte(opening))
		require.True(t, ok)
		var got durationpb.Duration
		require.NoError(t, frame.Read(bytes.NewReader(lie), outer, 100))
		require.NoError(t, proto.Unmarshal(outer.Value, &got))
		require.NotEqual(t, got.Seconds == inner.Seconds, got.Nanos == inner.Nanos)
	}
	for _, other := range []string{"", opening, "\x07\x04\x02\x02hi\x01!", "\x09\x08\x01"} {
		require.Nil(t, misstateLast([]byte(other)), "%q", other)
	}
}
