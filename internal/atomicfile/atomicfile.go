// Package atomicfile writes files that are whole or absent after a crash.
package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Write replaces the file at path.
func Write(path string, data []byte, perm fs.FileMode) error {
	return Fill(path, perm, bytesOf(data))
}

// Fill replaces the file at path with what fill writes, unless fill fails.
func Fill(path string, perm fs.FileMode, fill func(io.Writer) error) error {
	return place(path, fill, perm, os.Rename)
}

func bytesOf(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// Create makes a new file at path. If one is there it is left alone, and the
// error matches fs.ErrExist.
func Create(path string, data []byte, perm fs.FileMode) error {
	return place(path, bytesOf(data), perm, func(temp, path string) error {
		if os.Link(temp, path) == nil {
			return nil
		}
		// The name is taken, or the file system has no links: claim it first.
		claim, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
		if err != nil {
			return err
		}
		return errors.Join(claim.Close(), os.Rename(temp, path))
	})
}

func place(path string, fill func(io.Writer) error, perm fs.FileMode, move func(temp, path string) error) error {
	dir := filepath.Dir(path)
	temp, err := os.CreateTemp(dir, ".tmp-*")
	if err != nil {
		var cause *fs.PathError
		if errors.As(err, &cause) {
			cause.Path = path // the temporary name means nothing to the user
		}
		return err
	}
	defer func() { _ = os.Remove(temp.Name()) }()
	if err := fill(temp); err != nil {
		return errors.Join(err, temp.Close())
	}
	if err := errors.Join(temp.Chmod(perm), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	if err := move(temp.Name(), path); err != nil {
		return err
	}
	return syncDir(dir)
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // Windows cannot sync a directory
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
