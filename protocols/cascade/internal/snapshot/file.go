package snapshot

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/foggara/foggara/internal/stored"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// A header is magic, a version byte, the manifest's length in two bytes, the manifest and zeros.
const (
	magic       = "foggara snapshot\n"
	fileVersion = 1
	// writeBack is how much is written between hints to the disk. A large backlog
	// of dirty pages would hold up the log's own syncs.
	writeBack = 16 << 20
)

var (
	// ErrBadBlock is a block that does not match its hash.
	ErrBadBlock = errors.New("a block of the snapshot does not match its hash")
	// ErrTooLarge is a state beyond MaxSize.
	ErrTooLarge = errors.New("the limit is 1 TiB")
)

// File is a snapshot on disk, whole or in part. It is safe for concurrent use.
type File struct {
	*Manifest
	file    vfs.File
	found   uint64 // the file's size when it was opened
	written atomic.Uint64
}

// Open opens a file for reading, and returns the manifest in it unverified.
func Open(disk vfs.FS, path string) (*File, error) {
	file, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	f, header := &File{file: file}, make([]byte, headerSize)
	info, err := file.Stat()
	if err == nil {
		f.found = uint64(info.Size())
		_, err = file.ReadAt(header, 0)
	}
	rest, ok := bytes.CutPrefix(header, []byte(magic))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
	case ok && rest[0] > fileVersion:
		err = fmt.Errorf("its %w (version %d, and this one reads %d)", stored.ErrNewerFormat, rest[0], fileVersion)
	case !ok:
		err = errors.New("it is empty, or no snapshot")
	default:
		f.Manifest, err = Parse(rest[3:][:min(binary.BigEndian.Uint16(rest[1:]), MaxManifest)])
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

// Whole reports whether the file had its full size when it was opened.
func (f *File) Whole() bool { return f.found >= f.FileSize() }

// Resume opens or creates a file for Put. Nothing in it is believed until Has has checked it.
func Resume(disk vfs.FS, path string, m *Manifest) (*File, error) {
	file, err := disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	f := &File{Manifest: m, file: file}
	info, err := file.Stat()
	if err == nil {
		f.found = uint64(info.Size())
		err = cmp.Or(f.writeHeader(), file.Sync())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

func (f *File) writeHeader() error {
	header := binary.BigEndian.AppendUint16(append([]byte(magic), fileVersion), uint16(len(f.Raw)))
	header = append(header, f.Raw...)
	return f.writeAt(append(header, make([]byte, headerSize-len(header))...), 0)
}

func (f *File) writeAt(b []byte, at uint64) error {
	_, err := f.file.WriteAt(b, int64(at))
	if written := f.written.Add(uint64(len(b))); err == nil && written%writeBack < uint64(len(b)) {
		_, err = f.file.SyncTo(int64(at))
	}
	return err
}

// Block reads a block into buf, or into new memory if that is too small. It does not check it.
func (f *File) Block(block uint64, buf []byte) ([]byte, error) {
	at, size, _ := f.locate(block)
	if buf = slices.Grow(buf[:0], int(size))[:size]; size == 0 {
		return buf, nil
	}
	if n, err := f.file.ReadAt(buf, int64(at)); n < len(buf) {
		return nil, err
	}
	return buf, nil
}

// check compares a block with its hash, in the block above it, which must be good.
func (f *File) check(block uint64, data []byte) error {
	want := f.Root
	_, size, hashAt := f.locate(block)
	if hashAt != 0 {
		if n, err := f.file.ReadAt(want[:], int64(hashAt)); n < len(want) {
			return err
		}
	}
	if uint64(len(data)) != size || sha256.Sum256(data) != want {
		return ErrBadBlock
	}
	return nil
}

// Has reports whether an earlier fetch has stored a block. buf is scratch space.
func (f *File) Has(block uint64, buf []byte) bool {
	if at, size, _ := f.locate(block); size > 0 && at+size > f.found {
		return false
	}
	data, err := f.Block(block, buf)
	return err == nil && f.check(block, data) == nil
}

// Put stores a block, or returns ErrBadBlock. The block above it must be stored.
func (f *File) Put(block uint64, data []byte) error {
	if err := f.check(block, data); err != nil {
		return err
	}
	at, _, _ := f.locate(block)
	return f.writeAt(data, at)
}

// Sync makes what was put survive a power loss.
func (f *File) Sync() error { return f.file.Sync() }

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }

// State returns a reader of the state, which checks every block on the way.
func (f *File) State() io.Reader { return &stateReader{file: f} }

type stateReader struct {
	file        *File
	next        uint64
	buf, unread []byte
}

func (r *stateReader) Read(p []byte) (n int, err error) {
	for f := r.file; len(r.unread) == 0; r.next++ {
		if r.next == f.Blocks() {
			return 0, io.EOF
		}
		if r.buf, err = f.Block(r.next, r.buf); err == nil {
			err = f.check(r.next, r.buf)
		}
		if errors.Is(err, io.EOF) { // the file was cut short
			err = ErrBadBlock
		}
		if err != nil {
			return 0, err
		}
		r.unread = r.buf[:f.StateBytes(r.next)]
	}
	n = copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// Builder makes a file from a state that is written to it.
type Builder struct {
	file              File
	sum               hash.Hash
	chunk, page, root []byte
}

// Create starts a file.
func Create(disk vfs.FS, path string) (*Builder, error) {
	file, err := disk.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return &Builder{file: File{Manifest: &Manifest{}, file: file}, sum: sha256.New(), chunk: make([]byte, 0, ChunkSize)}, nil
}

func (b *Builder) Write(p []byte) (int, error) {
	if b.file.Size+uint64(len(b.chunk)+len(p)) > MaxSize {
		return 0, ErrTooLarge
	}
	for rest := p; len(rest) > 0; {
		n := min(len(rest), ChunkSize-len(b.chunk))
		if b.chunk, rest = append(b.chunk, rest[:n]...), rest[n:]; len(b.chunk) == ChunkSize {
			if err := b.flush(false); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// flush writes the open chunk, and the open page if it is full or the last.
func (b *Builder) flush(last bool) (err error) {
	if len(b.chunk) > 0 {
		hash := sha256.Sum256(b.chunk)
		b.sum.Write(b.chunk)
		err = b.file.writeAt(b.chunk, chunkAt(b.file.chunks()))
		b.file.Size += uint64(len(b.chunk))
		b.chunk, b.page = b.chunk[:0], append(b.page, hash[:]...)
	}
	if len(b.page) == pageSize || last && len(b.page) > 0 {
		hash := sha256.Sum256(b.page)
		err = cmp.Or(err, b.file.writeAt(b.page, pageAt(b.file.pages()-1)))
		b.page, b.root = b.page[:0], append(b.root, hash[:]...)
	}
	return err
}

// Finish has sign complete and sign the manifest of what was written, and syncs the file.
func (b *Builder) Finish(sign func(*Manifest) error) (*Manifest, error) {
	f := &b.file
	if err := cmp.Or(b.flush(true), f.writeAt(b.root, headerSize)); err != nil {
		return nil, err
	}
	f.Sum, f.Root = chain.Digest(b.sum.Sum(nil)), sha256.Sum256(b.root)
	if err := sign(f.Manifest); err != nil {
		return nil, err
	}
	return f.Manifest, cmp.Or(f.writeHeader(), f.Sync())
}

// Close closes the file.
func (b *Builder) Close() error { return b.file.Close() }
