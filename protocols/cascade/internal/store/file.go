package store

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/foggara/foggara/internal/stored"
)

// A state file is stateMagic, a version byte, the CRC-32 of the rest, and the
// rest. Its version also stands for the layout of the records beside it:
// version 1 had no segments.
const (
	stateMagic   = "foggara log\n"
	stateVersion = 2
	stateHeader  = len(stateMagic) + 1 + crc32.Size
	maxState     = 64 << 20
)

// WriteState replaces a state file, durably and all at once.
func WriteState(disk vfs.FS, path string, state []byte) error {
	return WriteFile(disk, path, func(w io.Writer) error {
		header := binary.BigEndian.AppendUint32(append([]byte(stateMagic), stateVersion), crc32.ChecksumIEEE(state))
		_, err := w.Write(append(header, state...))
		return err
	})
}

// ReadState returns what WriteState stored.
func ReadState(disk vfs.FS, path string) ([]byte, error) {
	f, err := disk.Open(path)
	if err != nil {
		return nil, err
	}
	b, err := io.ReadAll(io.LimitReader(f, maxState))
	switch err := errors.Join(err, f.Close()); {
	case err != nil:
		return nil, err
	case len(b) < stateHeader || string(b[:len(stateMagic)]) != stateMagic:
		return nil, fmt.Errorf("%w: %s is not a log's state file", ErrDamaged, path)
	case b[len(stateMagic)] > stateVersion:
		return nil, fmt.Errorf("%w (version %d, and this one reads %d)", stored.ErrNewerFormat, b[len(stateMagic)], stateVersion)
	case b[len(stateMagic)] == 0 || binary.BigEndian.Uint32(b[stateHeader-crc32.Size:]) != crc32.ChecksumIEEE(b[stateHeader:]):
		return nil, fmt.Errorf("%w: %s fails its checksum", ErrDamaged, path)
	}
	return b[stateHeader:], nil
}

// WriteFile replaces a file with what fill writes, durably and all at once.
func WriteFile(disk vfs.FS, path string, fill func(io.Writer) error) error {
	temp := path + ".tmp"
	f, err := disk.Create(temp, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(f)
	for _, step := range []func() error{func() error { return fill(w) }, w.Flush, f.Sync} {
		if err = step(); err != nil {
			break
		}
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = disk.Rename(temp, path)
	}
	if err != nil {
		_ = disk.Remove(temp) // the write's own error says more
		return err
	}
	return syncDir(disk, disk.PathDir(path))
}

// MakeDir creates a directory and its parents so that they survive a power loss.
func MakeDir(disk vfs.FS, dir string) error {
	parent := disk.PathDir(dir)
	if _, err := disk.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := MakeDir(disk, parent); err != nil {
		return err
	}
	if err := disk.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return syncDir(disk, parent)
}

// Rename renames a file or a directory within its parent, durably.
func Rename(disk vfs.FS, from, to string) error {
	if err := disk.Rename(from, to); err != nil {
		return err
	}
	return syncDir(disk, disk.PathDir(to))
}

func syncDir(disk vfs.FS, dir string) error {
	d, err := disk.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
