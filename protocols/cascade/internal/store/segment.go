package store

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

const (
	// segmentSize bounds a segment that has more than one commit.
	segmentSize   = 8 << 20
	segmentSuffix = ".seg"

	// A sync of more than smallSync bytes would gain less than its zeros cost.
	smallSync = 16 << 10
	// The zeros double with the file, between these sizes, so an idle log stays small.
	minZeros = 16 << 10
	maxZeros = 256 << 10
)

// A vfs.File may change the bytes that it writes, so batches pass through a buffer.
var writeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 512<<10) }}

// A segment's number is the last LSN of its first batch.
func segmentName(number uint64) string { return fmt.Sprintf("%012d%s", number, segmentSuffix) }

// segment is the file that commits are appended to, each batch behind a header.
// One that has been closed is never written again.
type segment struct {
	file   vfs.File
	number uint64
	end    int64 // of the batches
	size   int64 // of the file, which has zeros after end
}

func createSegment(disk vfs.FS, dir string, number uint64) (*segment, error) {
	f, err := disk.Create(disk.PathJoin(dir, segmentName(number)), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	if err := syncDir(disk, dir); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &segment{file: f, number: number}, nil
}

// fits reports whether there is a segment, and it has room for batches.
func (g *segment) fits(batches []chain.Batch) bool {
	if g == nil {
		return false
	}
	end := g.end
	for _, b := range batches {
		end += headerSize + int64(len(b.Raw))
	}
	return end <= segmentSize
}

// commit writes and syncs batches that follow tip, and returns their entries.
func (g *segment) commit(tip position, batches []chain.Batch) ([]entry, error) {
	start, entries := g.end, make([]entry, len(batches))
	w := writeBuffers.Get().(*bufio.Writer)
	w.Reset(g)
	for i, b := range batches {
		tip = position{b.Seal.Last, tip.offset + uint64(len(b.Raw))}
		entries[i] = entry{key: tip, segment: g.number, at: g.end + int64(w.Buffered()), size: len(b.Raw)}
		h := header{key: tip, size: len(b.Raw), sum: checksum(b.Raw), last: i == len(batches)-1}
		_, _ = w.Write(h.append(w.AvailableBuffer())) // Flush repeats any error
		_, _ = w.ReadFrom(bytes.NewReader(b.Raw))
	}
	err := w.Flush()
	w.Reset(nil)
	if writeBuffers.Put(w); err != nil {
		return nil, err
	}
	// A sync that does not grow the file spares the file system a commit of its own.
	if g.end == g.size && g.end-start <= smallSync {
		n, _ := g.file.Write(make([]byte, min(max(g.end, minZeros), maxZeros))) // on a nearly full disk, the batches may still fit
		g.size += int64(n)
	}
	return entries, g.file.SyncData()
}

// Write adds bytes at the end: over the zeros, and then beyond them.
func (g *segment) Write(p []byte) (n int, err error) {
	if over := min(int64(len(p)), g.size-g.end); over > 0 {
		n, err = g.file.WriteAt(p[:over], g.end)
	}
	if err == nil && n < len(p) {
		var more int
		more, err = g.file.Write(p[n:])
		n, g.size = n+more, g.size+int64(more)
	}
	g.end += int64(n)
	return n, err
}

// undo durably turns all from an offset on into zeros. No byte may stay, since
// a peer chose them, and they could pass for the header after the next commit.
func (g *segment) undo(from int64) error {
	if _, err := g.file.WriteAt(make([]byte, g.end-from), from); err != nil {
		return err
	}
	g.end = from
	return g.file.SyncData()
}

// unindexed returns the entries of the whole commits that follow e in its segment.
// A commit is written after the sync of the one before, so only the last can be torn.
func unindexed(disk vfs.FS, dir string, e entry) (entries []entry, err error) {
	if e.inline() || e.final {
		return nil, nil
	}
	r := segmentReader{disk: disk, dir: dir}
	defer r.close()
	var synced, whole int // counts of entries
	for {
		at := e.at + headerSize + int64(e.size)
		b, err := r.read(e.segment, at, headerSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		h, ok := parseHeader(b)
		if !ok || h.key.lsn <= e.key.lsn || h.key.offset != e.key.offset+uint64(h.size) {
			break
		}
		e = entry{key: h.key, segment: e.segment, at: at, size: h.size}
		if synced, entries = whole, append(entries, e); h.last {
			whole = len(entries)
		}
	}
	for _, e := range entries[synced:whole] {
		if _, err := r.batch(e); errors.Is(err, ErrDamaged) {
			return entries[:synced], nil
		} else if err != nil {
			return nil, err
		}
	}
	return entries[:whole], nil
}

// syncSegment syncs what a process that was killed may have left unsynced.
func syncSegment(disk vfs.FS, dir string, number uint64) error {
	f, err := disk.OpenReadWrite(disk.PathJoin(dir, segmentName(number)), vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	return errors.Join(f.SyncData(), f.Close())
}

// removeSegments deletes the segments whose numbers are from first up to last.
func removeSegments(disk vfs.FS, dir string, first, last uint64) error {
	names, err := disk.List(dir)
	for _, name := range names {
		digits, isSegment := strings.CutSuffix(name, segmentSuffix)
		if n, bad := strconv.ParseUint(digits, 10, 64); isSegment && bad == nil && first <= n && n <= last {
			err = cmp.Or(err, disk.Remove(disk.PathJoin(dir, name)))
		}
	}
	return err
}

// segmentReader reads from segments, and keeps the last one open until close.
type segmentReader struct {
	disk   vfs.FS
	dir    string
	file   vfs.File
	number uint64
}

func (r *segmentReader) read(number uint64, at int64, size int) ([]byte, error) {
	if r.file == nil || r.number != number {
		r.close()
		f, err := r.disk.Open(r.disk.PathJoin(r.dir, segmentName(number)))
		if err != nil {
			return nil, classify(err)
		}
		r.file, r.number = f, number
	}
	b := make([]byte, size)
	if n, err := r.file.ReadAt(b, at); n < size {
		return nil, err
	}
	return b, nil
}

// batch returns the bytes of an entry's batch, if they pass their checksums.
func (r *segmentReader) batch(e entry) ([]byte, error) {
	b, err := r.read(e.segment, e.at, headerSize+e.size)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if h, ok := parseHeader(b); !ok || h.key != e.key || h.sum != checksum(b[headerSize:]) {
		return nil, fmt.Errorf("%w: the batch that ends at %d is cut short or fails its checksum in %s", ErrDamaged, e.key.lsn, segmentName(e.segment))
	}
	return b[headerSize:], nil
}

func (r *segmentReader) close() {
	if r.file != nil {
		_ = r.file.Close() // it was only read
		r.file = nil
	}
}
