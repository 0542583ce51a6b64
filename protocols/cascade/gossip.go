package cascade

import (
	"bytes"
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

// announce gossips the writer's latest seal, its term starts and its newest snapshot.
func (l *Log) announce(ctx context.Context) {
	for told := [][]byte(nil); ctx.Err() == nil; {
		_, moved := l.place.watch()
		h, changed := l.watch()
		switch raw := l.ownHeads(h); {
		case !h.leads():
			_ = l.await(ctx, moved) // a follower sleeps through its records
		case slices.EqualFunc(raw, told, bytes.Equal):
			_ = l.await(ctx, changed)
		default:
			told = raw
			if err := l.topic.Announce(raw...); err != nil {
				logger.Debugw("head not announced", "log", l.name, "err", err)
			}
			wait.Sleep(ctx, announceInterval)
		}
	}
}

func (l *Log) ownHeads(h history) (raw [][]byte) {
	for _, s := range append(h.recentStarts(), h.tip) {
		if s != nil {
			raw = append(raw, s.Raw)
		}
	}
	if held := l.snapshots.held(); len(held) > 0 {
		raw = append(raw, held[0].Raw)
	}
	return raw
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
	l.snapshots.hear(parseManifests(a.Heads)...)
}
