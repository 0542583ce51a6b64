package socket

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// maxPath is the longest socket address that every supported system takes.
const maxPath = 103

// withShortPath calls use with a name for path that fits in a socket address.
// The name is valid only during the call. Changing directory would also do,
// but that is shared by the whole process.
func withShortPath(path string, use func(string) error) error {
	// An absolute path also keeps a leading @ from naming an abstract socket.
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if len(path) <= maxPath {
		return use(path)
	}
	if runtime.GOOS == "linux" {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return err
		}
		defer func() { _ = dir.Close() }()
		alias := fmt.Sprintf("/proc/self/fd/%d", dir.Fd())
		if _, err := os.Stat(alias); err == nil {
			return use(filepath.Join(alias, filepath.Base(path)))
		}
	}
	return throughSymlink(path, use)
}

// throughSymlink reaches the directory of path by a link in a private
// temporary directory.
func throughSymlink(path string, use func(string) error) error {
	for _, parent := range []string{os.TempDir(), "/tmp"} {
		dir, err := os.MkdirTemp(parent, "fg")
		if err != nil {
			continue
		}
		link := filepath.Join(dir, "h")
		short := filepath.Join(link, filepath.Base(path))
		usable := len(short) <= maxPath && os.Symlink(filepath.Dir(path), link) == nil
		if usable {
			err = use(short)
		}
		_ = os.Remove(link)
		_ = os.Remove(dir)
		if usable {
			return err
		}
	}
	return errors.New("the path is too long for a socket and no temporary link to it can be made: use a shorter home")
}
