// Package snapshot defines a log's snapshots: the manifest that a writer signs,
// the tree of hashes below it, the file that holds both, and the order in which
// several peers are asked for its blocks. It does not know who a log's writers are.
//
// The state is cut into chunks. A page lists the hashes of 2,048 chunks, and the
// root those of the pages, so no step needs more memory for a larger snapshot.
// Blocks are numbered in that order: the root is 0, then the pages, then the chunks.
package snapshot

import (
	"crypto/sha256"
)

const (
	// ChunkSize is the size of every chunk but the last, and bounds every block.
	ChunkSize = 256 << 10
	// MaxSize is the largest state: 1 TiB.
	MaxSize = fanout * fanout * ChunkSize

	fanout   = 2048
	pageSize = fanout * sha256.Size

	// A file is the header, the root, and then each page followed by its chunks. So
	// a block's place does not depend on the size, which a stream tells only at its end.
	headerSize = 4 << 10
	groupSize  = pageSize + fanout*ChunkSize
)

func pageAt(page uint64) uint64 { return headerSize + pageSize + page*groupSize }

func chunkAt(chunk uint64) uint64 { return pageAt(chunk/fanout) + pageSize + chunk%fanout*ChunkSize }

func (m *Manifest) chunks() uint64 { return (m.Size + ChunkSize - 1) / ChunkSize }

func (m *Manifest) pages() uint64 { return (m.chunks() + fanout - 1) / fanout }

// Blocks returns the number of blocks.
func (m *Manifest) Blocks() uint64 { return 1 + m.pages() + m.chunks() }

// StateBytes returns how much of the state a block holds.
func (m *Manifest) StateBytes(block uint64) uint64 {
	if block <= m.pages() {
		return 0
	}
	_, size, _ := m.locate(block)
	return size
}

// locate returns a block's place in the file, and that of its hash, which is 0 for the root.
func (m *Manifest) locate(block uint64) (at, size, hashAt uint64) {
	if block == 0 {
		return headerSize, m.pages() * sha256.Size, 0
	}
	if page := block - 1; page < m.pages() {
		return pageAt(page), min(fanout, m.chunks()-page*fanout) * sha256.Size, headerSize + page*sha256.Size
	}
	chunk := block - 1 - m.pages()
	return chunkAt(chunk), min(ChunkSize, m.Size-chunk*ChunkSize), pageAt(chunk/fanout) + chunk%fanout*sha256.Size
}

// FileSize returns the size of a whole file.
func (m *Manifest) FileSize() uint64 {
	at, size, _ := m.locate(m.Blocks() - 1)
	return at + size
}
