package node

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/foggara/foggara/protocols/cascade"
)

func (n *Node) startLogs() (err error) {
	cfg := n.cfg.Cascade
	cfg.Network, cfg.Dir = n.network.Name, n.home.path(logsName)
	or(&cfg.Budget, n.cfg.Broadcast.Budget)
	if cfg.Preferred == nil {
		cfg.Preferred = n.limits.Trusted
	}
	if n.logs, err = cascade.New(n.host, n.heads, cfg); err != nil {
		return err
	}
	n.onClose(n.logs.Close)
	return n.openLogs(n.inForce())
}

// networkLogs returns the network's logs as this node would open them.
func (f *inForce) networkLogs() []cascade.LogConfig {
	logs := slices.Clone(f.network.Logs)
	for i := range logs {
		or(&logs[i].RetainBytes, f.settings.RetainBytes)
	}
	return logs
}

func (f *inForce) skips(name string) bool {
	return f.settings.NoFollow || slices.Contains(f.settings.SkipLogs, name)
}

// openLogs opens a skipped log only if the home stores it, since it then still
// needs its Verify function, new writers and retirements.
func (n *Node) openLogs(f *inForce) error {
	var problems []error
	for _, name := range f.settings.SkipLogs {
		if !slices.ContainsFunc(f.network.Logs, func(l cascade.LogConfig) bool { return l.Name == name }) {
			problems = append(problems, fmt.Errorf("logs.skip names %q, which the network does not list: check its spelling", name))
		}
	}
	for _, cfg := range f.networkLogs() {
		if !f.skips(cfg.Name) {
			if _, err := n.logs.Open(cfg); err != nil {
				return fmt.Errorf("cannot open the network's log %q: %w", cfg.Name, err)
			}
			continue
		}
		// With another first writer, it is another log of the same name.
		if held, err := n.logs.Log(cfg.Name); err == nil && held.Config().Writers[0] == cfg.Writers[0] {
			if _, err := n.logs.Open(cfg); err != nil {
				problems = append(problems, fmt.Errorf("a skipped log that the home stores cannot take the network's settings: %w", err))
			}
		}
	}
	n.warnings.set("skipped logs", "")
	if problems != nil {
		n.warnings.set("skipped logs", strings.ReplaceAll(errors.Join(problems...).Error(), "\n", "; "))
	}
	return nil
}

// checkNewLogs says why openLogs would fail, short of a failing disk.
func (n *Node) checkNewLogs(f *inForce) error {
	topics := len(n.heads.Topics())
	for _, cfg := range f.networkLogs() {
		if f.skips(cfg.Name) {
			continue
		}
		if held, err := n.logs.Log(cfg.Name); err != nil {
			topics++
		} else if err := held.CheckConfig(cfg); err != nil {
			return err
		}
	}
	if most := f.settings.Heads.MaxTopics; topics > most {
		return fmt.Errorf("the new logs would make %d topics, and heads.max_topics is %d: raise it and restart", topics, most)
	}
	return nil
}
