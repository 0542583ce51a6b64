package cometbft

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/cometbft/cometbft/types"

	"github.com/foggara/foggara/peerstore"
)

// Bounds on the proposals that came before their round.
const maxEarly, maxEarlyOfOrigin = 4, 2

// round is a place in consensus.
type round struct {
	height int64
	round  int32
}

func (r round) compare(other round) int {
	return cmp.Or(cmp.Compare(r.height, other.height), cmp.Compare(r.round, other.round))
}

// schedule decides when a coded proposal goes to consensus, which drops one that
// is early, and until when a block's parts are kept back. It has no I/O or clock.
type schedule struct {
	now      round
	proposer peerstore.Key
	early    []proposal // in order of their rounds
	coded    map[string]codedBlock
}

// codedBlock is one that is known to have gone out by coded broadcast.
type codedBlock struct {
	height     int64
	partsAfter time.Time
}

// add keeps p for its round. The nearest rounds win when there is no room.
func (s *schedule) add(p proposal) {
	if p.round().compare(s.now) < 0 {
		return
	}
	s.early = append(s.early, p)
	slices.SortStableFunc(s.early, func(a, b proposal) int { return a.round().compare(b.round()) })
	ofOrigin := 0
	s.early = slices.DeleteFunc(s.early, func(other proposal) bool {
		if other.origin == p.origin {
			ofOrigin++
		}
		return other.origin == p.origin && ofOrigin > maxEarlyOfOrigin
	})
	s.early = slices.Delete(s.early, min(len(s.early), maxEarly), len(s.early))
}

func (s *schedule) dropBelow(height int64) {
	s.early = slices.DeleteFunc(s.early, func(p proposal) bool { return p.Height < height })
}

// enter moves to a round. A peer two heights behind may never have kept a block,
// and must catch up faster than the chain grows, so older parts are not kept back.
func (s *schedule) enter(now round, proposer peerstore.Key) {
	s.now, s.proposer = now, proposer
	maps.DeleteFunc(s.coded, func(_ string, b codedBlock) bool { return b.height < now.height-1 })
}

// due takes the proposal that this round's proposer sent, and drops what can no longer be one.
func (s *schedule) due() (due proposal, ok bool) {
	s.early = slices.DeleteFunc(s.early, func(p proposal) bool {
		if !ok && p.round() == s.now && p.origin == s.proposer {
			due, ok = p, true
		}
		return p.round().compare(s.now) <= 0
	})
	return due, ok
}

// keepBack notes that p's block needs no parts before a time.
func (s *schedule) keepBack(p proposal, until time.Time) {
	if s.coded == nil {
		s.coded = map[string]codedBlock{}
	}
	s.coded[string(p.BlockID.PartSetHeader.Hash)] = codedBlock{p.Height, until}
}

// partsAfter is the zero time for a block whose parts go at once.
func (s *schedule) partsAfter(block types.PartSetHeader) time.Time {
	return s.coded[string(block.Hash)].partsAfter
}
