package deploy

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/foggara/foggara/internal/atomicfile"
)

// user owns the home in a container. The manifests name it too.
const user = 65532

// Enter fills a container's home from the files that are mounted in a directory.
// Compose mounts secrets with the owner that they have outside, so there the
// process starts as root, and gives that up here.
func Enter(home, mounted string) error {
	key, err := os.ReadFile(filepath.Join(mounted, secretFile))
	if err != nil {
		return fmt.Errorf("%w: mount the node's files in %s", err, mounted)
	}
	if own, err := os.ReadFile(filepath.Join(home, secretFile)); err == nil && !bytes.Equal(own, key) {
		return errors.New("the volume holds the home of another node: remove the volume, or mount that node's key")
	}
	if err := os.MkdirAll(home, 0o755); err != nil {
		return err
	}
	for _, file := range slices.Concat([]string{secretFile}, publicFiles) {
		data, err := os.ReadFile(filepath.Join(mounted, file))
		write := atomicfile.Write
		if file == secretFile || file == bindingFile { // the node may have a newer binding
			write = atomicfile.Create
		}
		if err == nil {
			err = write(filepath.Join(home, file), data, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrExist) && (file != bindingFile || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	// Kubernetes opens a volume to its group at each mount.
	if err := errors.Join(os.Chmod(home, 0o700), os.Chmod(filepath.Join(home, secretFile), 0o600)); err != nil || os.Geteuid() != 0 {
		return err
	}
	if err := filepath.WalkDir(home, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Lchown(path, user, user))
	}); err != nil {
		return err
	}
	return become(user)
}
