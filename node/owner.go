//go:build unix

package node

import (
	"fmt"
	"os"
	"syscall"
)

// checkOwner stops root, as under sudo, from writing files that the home's owner
// could not read: its node would no longer start.
func (h *Home) checkOwner() error {
	if info, err := os.Stat(h.dir); err == nil && os.Geteuid() == 0 {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 {
			return fmt.Errorf("the home %s belongs to another user (uid %d), who could not read what root writes: run this as that user, or while the daemon runs", h.dir, stat.Uid)
		}
	}
	return nil
}
