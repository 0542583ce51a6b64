package cascade

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// This file has the rules by which a follower leaves a feeder. They count ticks
// and not time, so a pause of this process blames nobody.

const (
	// minProgress is the bytes that a feeder must send in one timeout to a
	// follower that is behind.
	minProgress = 64 << 10
	// batchTimeouts is how many timeouts one batch may take to arrive. It
	// doubles, up to maxPatience times, with each move that this causes.
	batchTimeouts = 5
	maxPatience   = 8
	// demotion is how long a feeder that failed is only a last resort.
	demotion = time.Minute
)

var (
	errBadData = errors.New("bad data")
	errStalled = errors.New("it stalled while another node could deliver")
	// errSlowBatch is a stall with bytes arriving, for which this node's own network may be to blame.
	errSlowBatch = fmt.Errorf("%w", errStalled)
	errSilent    = errors.New("it fell silent")
	errCycle     = errors.New("it gets the log through this node")
)

// silence measures how long a feeder has shown no sign of life.
type silence struct {
	signs  uint64
	length time.Duration
}

// tick takes the count of reports and bytes so far, and returns the silence's length.
func (s *silence) tick(signs uint64) time.Duration {
	if s.length += tick; signs != s.signs {
		*s = silence{signs: signs}
	}
	return s.length
}

// progress is what a follower knows of its stream at one tick.
type progress struct {
	applied, head uint64
	bytes         uint64 // received so far
	excused       bool   // the follower is busy, or pinned to this feeder
}

// stall notices a feeder that withholds records which exist.
type stall struct {
	timeout  time.Duration
	patience int // doublings of the time that one batch may take

	wanted, applied, bytes  uint64
	sinceBytes, sinceRecord time.Duration
}

// tick returns an error if the follower should move to a node that has the
// records up to wanted. It then counts afresh, since there may be none.
func (s *stall) tick(p progress) (err error) {
	excused := p.excused || p.applied >= min(s.wanted, p.head)
	s.sinceBytes, s.sinceRecord = s.sinceBytes+tick, s.sinceRecord+tick
	if excused || p.bytes-s.bytes >= minProgress {
		s.wanted, s.bytes, s.sinceBytes = p.head, p.bytes, 0
	}
	if excused || p.applied > s.applied {
		s.applied, s.sinceRecord = p.applied, 0
	}
	switch {
	case s.sinceBytes >= s.timeout:
		err = errStalled
	case s.sinceRecord >= batchTimeouts*s.timeout<<s.patience:
		err = errSlowBatch
	default:
		return nil
	}
	s.sinceBytes, s.sinceRecord = 0, 0
	return err
}

// ranking is what a follower remembers of the feeders that it has left.
type ranking struct {
	demoted  map[peer.ID]time.Time
	patience int // for the next stall
}

// judge takes the error that ended a stream, and reports whether the stream was
// of use: it brought records, or kept an up-to-date follower for a while.
func (r *ranking) judge(feeder peer.ID, err error, advanced, upToDate bool, now time.Time) (useful bool) {
	if errors.Is(err, errSlowBatch) {
		r.patience = min(r.patience+1, maxPatience)
	} else if advanced && !errors.Is(err, errStalled) {
		r.patience = 0
	}
	if errors.Is(err, ErrStorage) {
		return false // this node's own fault
	}
	if useful = advanced || upToDate; !useful || errors.Is(err, errBadData) || errors.Is(err, errStalled) {
		r.demoted[feeder] = now
	}
	return useful
}

// expire ends the demotions that have run their time.
func (r *ranking) expire(now time.Time) {
	maps.DeleteFunc(r.demoted, func(_ peer.ID, at time.Time) bool { return now.Sub(at) > demotion })
}

func (r *ranking) isDemoted(id peer.ID) bool { return !r.demoted[id].IsZero() }

// compare puts demoted feeders last, the most recently demoted at the end.
func (r *ranking) compare(a, b *reply) int { return r.demoted[a.from].Compare(r.demoted[b.from]) }
