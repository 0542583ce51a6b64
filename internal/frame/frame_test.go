package frame

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestMessagesComeBackOneByOne(t *testing.T) {
	var wire bytes.Buffer
	sizes := []int{0, 1, firstChunk, 5*firstChunk + 3}
	for _, size := range sizes {
		require.NoError(t, Write(&wire, wrapperspb.Bytes(bytes.Repeat([]byte{7}, size))))
	}
	var got wrapperspb.BytesValue
	for _, size := range sizes {
		require.NoError(t, Read(iotest.HalfReader(&wire), &got, 1<<20))
		require.Equal(t, size, bytes.Count(got.Value, []byte{7}))
	}
	require.Equal(t, io.EOF, Read(&wire, &got, 1<<20))
}

func TestBadFrames(t *testing.T) {
	var got wrapperspb.BytesValue
	require.ErrorIs(t, Read(bytes.NewReader(binary.AppendUvarint(nil, 1<<63)), &got, 10), ErrTooLarge)
	require.ErrorIs(t, Read(bytes.NewReader([]byte{5}), &got, 10), io.ErrUnexpectedEOF)
}

func FuzzRead(f *testing.F) {
	f.Add([]byte{3, 10, 1, 7})
	f.Add([]byte{0xff, 0xff, 0x03})
	f.Fuzz(func(t *testing.T, wire []byte) {
		var got wrapperspb.BytesValue
		if Read(bytes.NewReader(wire), &got, 100) == nil {
			require.LessOrEqual(t, len(got.Value), 100)
		}
	})
}
