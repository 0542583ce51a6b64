package store

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

const headerSize = keySize + 4 + 4 + 1 + crc32.Size

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// header stands before each batch in a segment: these fields in order, big-endian,
// and then their own checksum.
type header struct {
	key  position
	size int    // of the batch, in 4 bytes
	sum  uint32 // of the batch
	last bool   // the batch ends a commit
}

func (h header) append(b []byte) []byte {
	start := len(b)
	b = binary.BigEndian.AppendUint32(h.key.append(b), uint32(h.size))
	b = appendFlag(binary.BigEndian.AppendUint32(b, h.sum), h.last)
	return binary.BigEndian.AppendUint32(b, checksum(b[start:]))
}

// parseHeader reads the header at the start of b, if there is one.
func parseHeader(b []byte) (header, bool) {
	const fields = headerSize - crc32.Size
	if len(b) < headerSize || binary.BigEndian.Uint32(b[fields:]) != checksum(b[:fields]) {
		return header{}, false
	}
	size := binary.BigEndian.Uint32(b[keySize:])
	return header{parsePosition(b), int(size), binary.BigEndian.Uint32(b[keySize+4:]), b[fields-1] != 0}, size <= chain.MaxBatch
}

func appendFlag(b []byte, set bool) []byte {
	if set {
		return append(b, 1)
	}
	return append(b, 0)
}
