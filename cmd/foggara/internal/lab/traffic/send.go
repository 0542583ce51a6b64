package traffic

import (
	"context"
	"slices"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

// repeat sends at the workload's rounds, which fall at the same times on every
// node. A node that was down or slow skips the rounds that it missed.
func (s sender) repeat(ctx context.Context, w Workload) {
	round := 0
	if elapsed := time.Since(s.start) - w.Start; !s.fromStart && elapsed >= 0 {
		round = int(elapsed/w.Every) + 1
	}
	for ; ; round++ {
		round = max(round, int((time.Since(s.start)-w.Start)/w.Every))
		due := w.Start + time.Duration(round)*w.Every
		if w.Stop > 0 && due >= w.Stop || !wait.Sleep(ctx, time.Until(s.start.Add(due))) {
			return
		}
		s.report(ctx, s.send(ctx, w, round))
	}
}

func (s sender) send(ctx context.Context, w Workload, round int) error {
	if w.Kind == Appends {
		log, err := s.node.Logs().Log(testnet.LogName)
		if err == nil && log.Status().Role == cascade.RoleWriter {
			_, err = log.Append(ctx, s.stamp(w.Size))
		}
		return err
	}

	set := s.node.Broadcaster().Targets()
	inSet := slices.Contains(set, s.member.Key())
	message := broadcast.Message{Lane: broadcast.Urgent}
	switch {
	case w.Kind == Heads && (inSet || w.From != nil):
		topic, err := s.node.Heads().Join(Topic)
		if err != nil {
			return err
		}
		return topic.Announce(s.stamp(w.Size))
	case !inSet:
		return nil
	case w.Kind == Proposals:
		leads := set[round%len(set)] == s.member.Key()
		if w.From != nil {
			leads = w.From[round%len(w.From)] == s.member.Name()
		}
		if !leads {
			return nil
		}
		message.Lane = broadcast.Bulk
	}
	message.Payload = s.stamp(w.Size)
	// The node counts the targets that failed, in its drops.
	_, err := s.node.Broadcaster().BroadcastToValidators(ctx, message, set)
	return err
}
