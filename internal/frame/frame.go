// Package frame reads and writes length-prefixed messages: an unsigned varint,
// then that many bytes.
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"
)

// ErrTooLarge means that a frame announced more bytes than its limit.
var ErrTooLarge = errors.New("frame too large")

// firstChunk is all the memory that a length prefix alone can claim.
const firstChunk = 16 << 10

// Write sends m in one call to w.
func Write(w io.Writer, m proto.Message) error {
	size := proto.Size(m)
	buf := binary.AppendUvarint(make([]byte, 0, size+binary.MaxVarintLen32), uint64(size))
	buf, err := proto.MarshalOptions{}.MarshalAppend(buf, m)
	if err != nil {
		return err
	}
	_, err = w.Write(buf)
	return err
}

// Read takes one message of at most limit bytes from r, and nothing after it.
// It returns io.EOF only when r ends between messages.
func Read(r io.Reader, m proto.Message, limit int) error {
	size, err := binary.ReadUvarint(&byteReader{r: r})
	if err != nil {
		return err
	}
	if size > uint64(limit) {
		return fmt.Errorf("%w: %d bytes, the limit is %d", ErrTooLarge, size, limit)
	}
	buf := make([]byte, min(int(size), firstChunk))
	for have := 0; ; {
		if _, err := io.ReadFull(r, buf[have:]); err != nil {
			if errors.Is(err, io.EOF) {
				return io.ErrUnexpectedEOF
			}
			return err
		}
		if have = len(buf); have == int(size) {
			return proto.Unmarshal(buf, m)
		}
		buf = append(buf, make([]byte, min(have, int(size)-have))...)
	}
}

type byteReader struct {
	r io.Reader
	b [1]byte
}

func (r *byteReader) ReadByte() (byte, error) {
	_, err := io.ReadFull(r.r, r.b[:])
	return r.b[0], err
}
