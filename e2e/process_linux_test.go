package e2e

import (
	"os/exec"
	"syscall"
)

// dieWithParent leaves no daemon behind when the tests panic or time out.
func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
