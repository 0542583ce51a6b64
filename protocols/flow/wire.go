package flow

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/foggara/foggara/protocols/flow/internal/pb"
)

// MaxNoteSize is the size limit of a note.
const MaxNoteSize = 8 << 10

var (
	// ErrClosed means that this end of the stream was closed.
	ErrClosed = errors.New("flow: stream closed")
	// ErrProtocol means that the peer broke the stream's rules.
	ErrProtocol = errors.New("flow: protocol violation")
)

// A frame goes from writer to reader:
//
//	uvarint length | flags | uvarint advance (flagAdvance) | digest (flagDigest) | data
//
// The data of all frames, joined, is the items, each behind a uvarint length.
const (
	flagNote    = 1 << iota // the data is a note, not items
	flagAsk                 // send a receipt now
	flagAdvance             // Seq has grown
	flagDigest              // the digest has changed
	flagsKnown  = flagNote | flagAsk | flagAdvance | flagDigest
)

const (
	// maxData keeps a whole frame inside one yamux frame.
	maxData   = 65000
	maxHeader = 1 + binary.MaxVarintLen64 + len(Prefix{}.Digest)
	maxFrame  = maxHeader + maxData
	// headroom is the space before a frame's data for its length and header.
	headroom  = 3 + maxHeader
	maxSignal = MaxNoteSize + 256
)

type frameBuffer [headroom + maxData]byte

// frameBuffers are held only while a frame is built or read, so an idle stream has none.
var frameBuffers = sync.Pool{New: func() any { return new(frameBuffer) }}

// seal puts a header before the size bytes of data at buf[headroom:].
func (buf *frameBuffer) seal(flags byte, previous, next Prefix, size int) []byte {
	header := make([]byte, 1, maxHeader)
	if next.Seq != previous.Seq {
		flags |= flagAdvance
		header = binary.AppendUvarint(header, next.Seq-previous.Seq)
	}
	if next.Digest != previous.Digest {
		flags |= flagDigest
		header = append(header, next.Digest[:]...)
	}
	header[0] = flags
	length := binary.AppendUvarint(make([]byte, 0, 3), uint64(len(header)+size))
	start := headroom - len(header) - len(length)
	copy(buf[start+copy(buf[start:], length):], header)
	return buf[start : headroom+size]
}

// parseFrame reads a frame without its length, and returns the position after it.
func parseFrame(body []byte, previous Prefix) (flags byte, next Prefix, data []byte, err error) {
	if len(body) == 0 || body[0]&^flagsKnown != 0 {
		return 0, next, nil, fmt.Errorf("%w: unknown frame", ErrProtocol)
	}
	flags, next, data = body[0], previous, body[1:]
	if flags&flagAdvance != 0 {
		advance, n := binary.Uvarint(data)
		if n <= 0 {
			return 0, next, nil, fmt.Errorf("%w: bad position", ErrProtocol)
		}
		next.Seq += advance
		data = data[n:]
	}
	if flags&flagDigest != 0 {
		if len(data) < len(next.Digest) {
			return 0, next, nil, fmt.Errorf("%w: short digest", ErrProtocol)
		}
		data = data[copy(next.Digest[:], data):]
	}
	if flags&flagNote != 0 && len(data) > MaxNoteSize {
		return 0, next, nil, fmt.Errorf("%w: a note of %d bytes, the limit is %d", ErrProtocol, len(data), MaxNoteSize)
	}
	return flags, next, data, nil
}

func signalOf(report Report, credit uint64) *pb.Signal {
	signal := &pb.Signal{
		Epoch:         report.Channel.Epoch[:],
		Revision:      report.Revision,
		Seq:           report.Received.Seq,
		ReceivedBytes: report.ReceivedBytes,
		Credit:        credit,
	}
	if report.Received.Digest != [32]byte{} {
		signal.Digest = report.Received.Digest[:]
	}
	return signal
}

// reportOf adds what both ends know from the opening, and so is not sent.
func reportOf(signal *pb.Signal, scope string, base Prefix) (Report, error) {
	report := Report{Revision: signal.Revision, Base: base, ReceivedBytes: signal.ReceivedBytes}
	if len(signal.Epoch) != len(report.Channel.Epoch) || len(signal.Digest) != 0 && len(signal.Digest) != len(base.Digest) {
		return report, fmt.Errorf("%w: epoch or digest of the wrong length", ErrProtocol)
	}
	report.Channel = Channel{scope, [16]byte(signal.Epoch)}
	report.Received.Seq = signal.Seq
	copy(report.Received.Digest[:], signal.Digest)
	return report, nil
}
