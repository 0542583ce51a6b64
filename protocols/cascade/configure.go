package cascade

import (
	"errors"
	"fmt"
	"slices"
)

// Config returns the log's configuration.
func (l *Log) Config() LogConfig { return l.view().cfg.clone() }

// Configure replaces the log's configuration, and stores it. Unlike
// [Service.Open] it can remove a pin, a size limit or a Verify function.
//
// Once the log has a record or a promotion, Shared cannot change and Writers
// can only grow at its end; anything else is [ErrConfig].
func (l *Log) Configure(cfg LogConfig) error {
	if err := cfg.Check(); err != nil {
		return err
	}
	if cfg.Name != l.name {
		return fmt.Errorf("%w: log %q cannot be renamed to %q", ErrConfig, l.name, cfg.Name)
	}
	return l.configure(cfg.clone(), false)
}

func (l *Log) configure(cfg LogConfig, merge bool) error {
	if err := l.storeConfig(cfg, merge); err != nil || l.topic == nil {
		return err
	}
	// A new writer may have announced its term while it was not yet listed.
	for _, a := range l.topic.Latest() {
		l.hearHeads(l.svc.ctx, a)
	}
	return nil
}

func (l *Log) storeConfig(cfg LogConfig, merge bool) error {
	if l.lock(l.svc.ctx, l.writing) != nil {
		return ErrClosed
	}
	defer l.writing.release()
	v := l.view()
	if merge {
		cfg = cfg.over(v.cfg)
	}
	writeTerm := v.writeTerm
	switch compatible := cfg.Shared == v.cfg.Shared && isPrefix(v.cfg.Writers, cfg.Writers); {
	case !compatible && (v.tip != nil || len(v.starts) > 0):
		return fmt.Errorf("log %q: %w, which has shared = %t and the writers %v: keep both, and add new writers at the end",
			l.name, ErrConfig, v.cfg.Shared, v.cfg.Writers)
	case !compatible, cfg.Shared && !slices.Contains(v.cfg.Writers, l.self):
		writeTerm = firstTerm(cfg, l.self)
	}
	if err := l.checkRetirements(v, cfg); err != nil {
		return err
	}
	verified := cfg.Verify != nil || merge && v.verified
	change := func(d *durable) { d.cfg, d.writeTerm, d.verified = cfg, writeTerm, verified }
	sameWriters := cfg.Shared == v.cfg.Shared && slices.Equal(cfg.Writers, v.cfg.Writers) && slices.Equal(cfg.Retired, v.cfg.Retired)
	// A node opens its logs at each start, and must be able to on a full disk.
	if !sameWriters || verified != v.verified || cfg.RetainBytes != v.cfg.RetainBytes || !cfg.From.Equal(v.cfg.From) {
		if err := l.update(change); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changeLocked(change)
	if !sameWriters {
		clear(l.heard)
		l.restartFollowingLocked()
	}
	return nil
}

// checkRetirements refuses a new retirement that contradicts the records held,
// which is most likely a mistyped one.
func (l *Log) checkRetirements(v view, cfg LogConfig) error {
	for _, r := range cfg.Retired {
		if slices.Contains(v.cfg.Retired, r) || r.LSN == 0 || r.LSN > v.applied() || v.fork != nil {
			continue
		}
		switch own, err := l.digestAt(v, r.LSN); {
		case errors.Is(err, ErrPruned):
		case err != nil:
			return err
		case own != r.Digest:
			return fmt.Errorf("log %q: %w: writer %s retires at LSN %d with digest %s, but the digest there is %s: correct it, or move %s away",
				l.name, ErrConfig, r.Writer, r.LSN, r.Digest, Digest(own), l.dir)
		}
	}
	return nil
}
