package cascade

import (
	"context"
	"slices"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/heads"
)

const (
	topicPrefix = "log/"
	// announceInterval is long because every node verifies each announcement,
	// and records do not wait for one.
	announceInterval = 500 * time.Millisecond
	// recentStarts is how many term starts a head or a hello carries.
	recentStarts = 32
)

// announce gossips the writer's latest seal and term starts.
func (l *Log) announce(ctx context.Context) {
	var tip *chain.Seal
	for term := uint64(1); ctx.Err() == nil; {
		_, moved := l.place.watch()
		switch h, changed := l.watch(); {
		case !h.leads():
			_ = l.await(ctx, moved) // a follower sleeps through its records
		case h.tip == tip && h.starts.Term() == term:
			_ = l.await(ctx, changed)
		default:
			tip, term = h.tip, h.starts.Term()
			var raw [][]byte
			for _, s := range append(h.recentStarts(), tip) {
				if s != nil {
					raw = append(raw, s.Raw)
				}
			}
			if err := l.topic.Announce(raw...); err != nil {
				logger.Debugw("head not announced", "log", l.name, "err", err)
			}
			wait.Sleep(ctx, announceInterval)
		}
	}
}

// listen hears the heads of the listed writers.
func (l *Log) listen(ctx context.Context) {
	w := l.topic.Watch()
	defer w.Close()
	for {
		a, err := w.Next(ctx)
		if err != nil {
			return
		}
		l.hearHeads(ctx, a)
	}
}

func (l *Log) hearHeads(ctx context.Context, a heads.Announcement) {
	if !slices.Contains(l.view().cfg.Writers, a.Origin) {
		return
	}
	var seals []*chain.Seal
	for _, head := range a.Heads {
		if s, _, err := chain.ParseSeal(head); err == nil {
			seals = append(seals, s)
		}
	}
	l.auditor.hear(ctx, a.Origin, seals...)
}
