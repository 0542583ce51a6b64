package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/foggara/foggara/internal/shaper"
)

// canTunnel reports whether this process may make a network namespace with a TUN device.
func canTunnel() bool {
	_, err := os.Stat("/dev/net/tun")
	return err == nil && os.Geteuid() == 0
}

func isolate(child *exec.Cmd) {
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
}

// startTunnel joins the two tunnelEnds. TCP between them uses the congestion control named.
func startTunnel(path shaper.Path, loss float64, control string) error {
	if _, err := shaper.NewTunnel("path", tunnelEnds[hub], path, loss); err != nil {
		return err
	}
	script := "link set lo up\nlink set path up txqueuelen 10000\n"
	for i, ip := range tunnelEnds {
		script += fmt.Sprintf("addr add %s dev path\nroute add %s dev path src %[1]s congctl %[3]s\n", ip, shaper.Mirror(tunnelEnds[1-i]), control)
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(script)
	if out, err := ip.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, out)
	}
	return nil
}
