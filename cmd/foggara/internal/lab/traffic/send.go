package traffic

import (
	"context"
	"slices"
	"time"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/testnet"
)

// repeat sends at the workload's rounds, which fall at the same times on every
// node. A node skips the rounds in which it was down. One that was slow skips
// those that it missed, and says so.
func (s *sender) repeat(ctx context.Context, w Workload) {
	round := 0
	if elapsed := time.Since(s.start) - w.Start; !s.fromStart && elapsed >= 0 {
		round = int(elapsed/w.Every) + 1
	}
	for ; ; round++ {
		due := w.Start + time.Duration(round)*w.Every
		if w.Stop > 0 && due >= w.Stop || !wait.Sleep(ctx, time.Until(s.start.Add(due))) {
			return
		}
		switch late := time.Since(s.start) >= due+w.Every; {
		case !s.hasTurn(w, round):
		case late:
			s.Skipped(w.Channel)
		default:
			s.send(ctx, w)
		}
	}
}

func (s *sender) hasTurn(w Workload, round int) bool {
	if w.Kind == Appends {
		log, err := s.node.Logs().Log(testnet.LogName)
		return err == nil && log.Status().Role == cascade.RoleWriter
	}
	set := s.node.Broadcaster().Targets()
	switch inSet := slices.Contains(set, s.member.Key()); {
	case w.Kind == Heads:
		return inSet || w.From != nil
	case !inSet || w.Kind == Votes:
		return inSet
	case w.From != nil:
		return w.From[round%len(w.From)] == s.member.Name()
	}
	return set[round%len(set)] == s.member.Key()
}

// send sends one sample, or what the node's fault makes of it.
func (s *sender) send(ctx context.Context, w Workload) {
	fault := FaultOf(s.Faults, s.member.Name(), time.Since(s.start))
	switch fault.Does {
	case Silent:
		return
	case Garbage:
		_, err := s.transmit(ctx, w.Channel, junk(w.Size))
		s.report(ctx, err)
		return
	}
	sample := Sample{Channel: w.Channel, From: s.member.Name(), Sent: s.now(), Size: w.Size}
	s.Sent(sample)
	transmit := func(ctx context.Context) error {
		refused, err := s.transmit(ctx, w.Channel, s.payload(sample))
		for _, m := range s.members {
			if err != nil || slices.Contains(refused, m.Key()) {
				s.Refused(sample, m.Name())
			}
		}
		return err
	}
	switch {
	case fault.Does == Equivocate:
		s.spawn(func(ctx context.Context) error { return s.equivocate(ctx, w.Channel, s.payload(sample)) })
	case fault.Does == Delay && (w.Channel == Urgent || w.Channel == Bulk): // the other channels' streams are delayed
		s.spawn(func(ctx context.Context) error {
			wait.Sleep(ctx, fault.By)
			return transmit(ctx)
		})
	default:
		s.report(ctx, transmit(ctx))
	}
}

// transmit returns the validators that the node refused to send to.
func (s *sender) transmit(ctx context.Context, c Channel, payload []byte) (refused []peerstore.Key, err error) {
	switch c {
	case Log:
		log, err := s.node.Logs().Log(testnet.LogName)
		if err == nil {
			_, err = log.Append(ctx, payload)
		}
		return nil, err
	case HeadsTopic:
		topic, err := s.node.Heads().Join(Topic)
		if err != nil {
			return nil, err
		}
		return nil, topic.Announce(payload)
	case Coded:
		// A validator that gets no share may still get the message from the others.
		_, err := s.node.Coded().Broadcast(ctx, payload)
		return nil, err
	case Gossipsub, GossipsubVotes:
		return nil, s.topics[c].Publish(ctx, payload)
	}
	b := s.node.Broadcaster()
	result, err := b.BroadcastToValidators(ctx, broadcast.Message{Lane: laneOf(c), Payload: payload}, b.Targets())
	return result.FailedValidators, err
}

func laneOf(c Channel) broadcast.Lane {
	if c == Urgent {
		return broadcast.Urgent
	}
	return broadcast.Bulk
}
