package traffic

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

// Behaviour is a way for a node to misbehave.
type Behaviour string

// The behaviours. docs/scenarios.md says what each does to each protocol.
const (
	Silent     Behaviour = "silent"
	Delay      Behaviour = "delay"
	Garbage    Behaviour = "garbage"
	Flood      Behaviour = "flood"
	Equivocate Behaviour = "equivocate"
)

// Fault has some nodes misbehave for a time. One node's faults must not overlap.
type Fault struct {
	Does        Behaviour
	Nodes       []string
	Start, Stop time.Duration
	// By is the length of a Delay.
	By time.Duration
	// Every and Size are those of the messages of a Flood.
	Every time.Duration
	Size  int
}

// Relaying is what the fault does to the data that its nodes pass on.
func (f Fault) Relaying() tamper.Fault {
	return tamper.Fault{Drop: f.Does == Silent, Corrupt: f.Does == Garbage, Delay: f.By}
}

// FaultOf returns the fault that a node has at a time, or the zero Fault.
func FaultOf(faults []Fault, name string, at time.Duration) Fault {
	for _, f := range faults {
		if at >= f.Start && at < f.Stop && slices.Contains(f.Nodes, name) {
			return f
		}
	}
	return Fault{}
}

// flood sends what is no sample on every channel in use, and on both lanes.
func (s *sender) flood(ctx context.Context, f Fault) {
	channels := slices.DeleteFunc(slices.Clone(Channels), func(c Channel) bool {
		return c == Log || c != Urgent && c != Bulk && !s.uses(c) || !c.ToAll() && s.member.Key().IsZero()
	})
	for wait.Sleep(ctx, max(f.Every, time.Until(s.start.Add(f.Start)))) && time.Since(s.start) < f.Stop {
		for _, c := range channels {
			size := f.Size
			if c == HeadsTopic {
				size = MinSize
			}
			_, _ = s.transmit(ctx, c, junk(size)) // a flooder does not mind being refused
		}
	}
}

// equivocate sends a sample in two versions, each signed where the channel signs.
func (s *sender) equivocate(ctx context.Context, c Channel, payload []byte) error {
	other := slices.Clone(payload)
	other[len(s.tag)] = otherMark
	if c == Urgent || c == Bulk {
		b := s.node.Broadcaster()
		set := b.Targets()
		_, first := b.BroadcastToValidators(ctx, broadcast.Message{Lane: laneOf(c), Payload: payload}, set[:len(set)/2])
		_, second := b.BroadcastToValidators(ctx, broadcast.Message{Lane: laneOf(c), Payload: other}, set[len(set)/2:])
		return errors.Join(first, second)
	}
	if _, err := s.transmit(ctx, c, payload); err != nil {
		return err
	}
	switch c {
	case Log:
		return s.sealAnotherHistory(ctx, other)
	case HeadsTopic:
		return s.signOtherHeads(ctx, Topic, other)
	}
	_, err := s.transmit(ctx, c, other)
	return err
}

// signOtherHeads gossips heads under the timestamp of the node's latest announcement.
func (s *sender) signOtherHeads(ctx context.Context, name string, heads ...[]byte) error {
	topic, err := s.node.Heads().Join(name)
	if err == nil {
		err = topic.Flush(ctx)
	}
	if err != nil {
		return err
	}
	a, _ := topic.LatestOf(s.node.ID())
	a.Heads = heads
	if err := a.Sign(s.node.Host().Peerstore().PrivKey(s.node.ID())); err != nil {
		return err
	}
	data, err := a.MarshalBinary()
	if err != nil {
		return err
	}
	//nolint:staticcheck // the heads service holds the topic's only handle
	return s.node.PubSub().Publish("/foggara/heads/1/"+a.Network+"/"+name, data)
}

// sealAnotherHistory has an unconnected copy of the writer seal as many records
// as the log has, all different, and announces that seal.
func (s *sender) sealAnotherHistory(ctx context.Context, payload []byte) (err error) {
	network := s.node.Network()
	network.Bootstrap = nil
	twin, err := node.New(ctx, node.Config{
		Network: network, NodeKey: s.node.Host().Peerstore().PrivKey(s.node.ID()), Listen: []multiaddr.Multiaddr{}, NoDHT: true,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, twin.Close()) }()
	log, err := s.node.Logs().Log(testnet.LogName)
	if err != nil {
		return err
	}
	copied, err := twin.Logs().Log(testnet.LogName)
	if err != nil {
		return err
	}
	const name = "log/" + testnet.LogName
	seals, err := twin.Heads().Join(name)
	if err != nil {
		return err
	}
	watcher := seals.Watch()
	defer watcher.Close()
	if _, err := copied.Append(ctx, slices.Repeat([][]byte{payload[:MinSize]}, int(log.Status().Applied))...); err != nil {
		return err
	}
	sealed, err := watcher.Next(ctx)
	if err != nil {
		return err
	}
	topic, err := s.node.Heads().Join(name)
	if err != nil {
		return err
	}
	return topic.Announce(sealed.Heads...)
}
