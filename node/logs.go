package node

import (
	"fmt"
	"slices"

	"github.com/foggara/foggara/protocols/cascade"
)

func (n *Node) startLogs() (err error) {
	cfg := n.cfg.Cascade
	cfg.Network, cfg.Dir = n.network.Name, n.home.path(logsName)
	if cfg.Preferred == nil {
		cfg.Preferred = n.limits.Trusted
	}
	if n.logs, err = cascade.New(n.host, n.heads, cfg); err != nil {
		return err
	}
	n.onClose(n.logs.Close)
	for _, name := range n.cfg.SkipLogs {
		if !slices.ContainsFunc(n.network.Logs, func(l cascade.LogConfig) bool { return l.Name == name }) {
			n.warnings.set("skip "+name, fmt.Sprintf("logs.skip names %q, which the network does not list: check its spelling", name))
		}
	}
	for _, l := range n.networkLogs() {
		if err := n.openLog(l); err != nil {
			return fmt.Errorf("cannot open the network's log %q: %w", l.Name, err)
		}
	}
	return nil
}

// networkLogs returns the network's logs as this node would open them.
func (n *Node) networkLogs() []cascade.LogConfig {
	logs := slices.Clone(n.network.Logs)
	for i := range logs {
		or(&logs[i].RetainBytes, n.cfg.RetainBytes)
	}
	return logs
}

// openLog opens a skipped log only if the home stores it, since it then still
// needs its Verify function, new writers and retirements.
func (n *Node) openLog(cfg cascade.LogConfig) error {
	if !n.cfg.NoFollow && !slices.Contains(n.cfg.SkipLogs, cfg.Name) {
		_, err := n.logs.Open(cfg)
		return err
	}
	// With another first writer, it is another log of the same name.
	if held, err := n.logs.Log(cfg.Name); err == nil && held.Config().Writers[0] == cfg.Writers[0] {
		if _, err := n.logs.Open(cfg); err != nil {
			n.warnings.set("skip "+cfg.Name, "a skipped log that the home stores cannot take the network's settings: "+err.Error())
		}
	}
	return nil
}
