package heads

import (
	"bytes"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/heads/internal/pb"
)

const (
	digestsProtocol protocol.ID = "/foggara/heads-digests/1"

	maxDigests      = 256 // topics on one stream
	maxDigestsFrame = 80 << 10
	// Comparisons being served, for one peer and for all that are not protected.
	maxComparisonsPerPeer = 2
	maxComparisons        = 256

	// exchangeGap spaces a round's exchanges with one peer, which serves only so many at once.
	exchangeGap = 10 * time.Millisecond
)

var errDigests = errors.New("malformed or oversized list of digests")

// runRounds gives every topic its periodic exchange with a random peer.
func (s *Service) runRounds(ctx context.Context) {
	for wait.Sleep(ctx, wait.Around(s.cfg.RepairInterval)) {
		for p, topics := range s.planRound() {
			s.tasks.Go(func(ctx context.Context) {
				s.repairWith(ctx, p, topics)
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.inRound, p)
			})
		}
	}
}

// planRound puts all peers in one random order, and gives each topic to the first
// of its own. So each choice is uniform, and topics with the same peers agree.
func (s *Service) planRound() map[peer.ID][]*Topic {
	s.mu.Lock()
	topics, busy := slices.Collect(maps.Values(s.topics)), maps.Clone(s.inRound)
	s.mu.Unlock()
	order, plan := maphash.MakeSeed(), map[peer.ID][]*Topic{}
	for _, t := range topics {
		if p := t.firstIdlePeer(order, busy); p != "" {
			plan[p] = append(plan[p], t)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range plan {
		s.inRound[p] = true
	}
	return plan
}

func (t *Topic) firstIdlePeer(order maphash.Seed, busy map[peer.ID]bool) (first peer.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var lowest uint64
	for _, p := range t.core.peers {
		if place := maphash.Comparable(order, p); (first == "" || place < lowest) && !busy[p] && t.repair.work[p] == nil {
			first, lowest = p, place
		}
	}
	return first
}

// repairWith queues an exchange with p on each topic that is not known to be in step.
func (s *Service) repairWith(ctx context.Context, p peer.ID, topics []*Topic) {
	if len(topics) > 1 && s.speaks(p, digestsProtocol) {
		var differing []*Topic
		for some := range slices.Chunk(topics, maxDigests) {
			equal, err := s.compare(ctx, p, some)
			for i, t := range some {
				if err != nil || !equal[i] {
					differing = append(differing, t)
				}
			}
		}
		topics = differing
	}
	for i, t := range topics {
		if i > 0 && !wait.Sleep(ctx, min(exchangeGap, s.cfg.RepairInterval/time.Duration(2*len(topics)))) {
			return
		}
		t.mu.Lock()
		t.workFor(p).exchange = true
		t.mu.Unlock()
	}
}

// compare reports for each topic whether p is on it and holds the same.
func (s *Service) compare(ctx context.Context, p peer.ID, topics []*Topic) ([]bool, error) {
	conn := dial.Direct(s.host, p)
	if conn == nil {
		return nil, network.ErrNoConn
	}
	ours := &pb.Digests{Network: s.cfg.Network}
	for _, t := range topics {
		ours.Topics = append(ours.Topics, &pb.TopicDigest{Topic: t.name, Digest: t.digest()})
	}
	var answer pb.Matches
	err := streams.Call(ctx, conn, digestsProtocol, streamTimeout, ours, func(stream *streams.Stream) error {
		return frame.Read(stream, &answer, maxOpenFrame)
	})
	if err == nil && len(answer.Equal) != len(topics) {
		err = errDigests
	}
	return answer.Equal, err
}

// digestsHandler is the other side of compare.
func (s *Service) digestsHandler() network.StreamHandler {
	gate := &streams.Gate{Tasks: s.tasks, Timeout: streamTimeout, PerPeer: maxComparisonsPerPeer, Strangers: maxComparisons, Trusted: s.cfg.Protected}
	return streams.Hello(gate, maxDigestsFrame, func(_ context.Context, stream *streams.Stream, theirs *pb.Digests) error {
		if len(theirs.Topics) > maxDigests {
			return errDigests
		}
		answer := &pb.Matches{Equal: make([]bool, len(theirs.Topics))}
		for i, each := range theirs.Topics {
			if t := s.topic(each.Topic); t != nil && theirs.Network == s.cfg.Network {
				answer.Equal[i] = t.matches(stream.Conn().RemotePeer(), each.Digest)
			}
		}
		return frame.Write(stream, answer)
	})
}

func (t *Topic) matches(p peer.ID, digest []byte) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.heardFrom(p)
	return bytes.Equal(digest, t.core.held.digest[:])
}
