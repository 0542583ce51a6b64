package broadcast

import (
	"cmp"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
)

// State is how a validator looks from this node.
type State uint8

const (
	// Unknown means that no binding or pin for the key is known.
	Unknown State = iota
	// Unverified means that its binding has expired or is revoked, or that its
	// peer has not yet proved itself to this node.
	Unverified
	// Unreachable means that it is verified, but has no live peering.
	Unreachable
	// Reachable means that it has a live peering.
	Reachable
	// Self is this node's own key.
	Self
	// Known means that it has a valid binding or pin, and that this node, which
	// speaks for no validator, keeps no peering by which to say more.
	Known
)

// String returns the state's name in lower case.
func (s State) String() string {
	if s > Known {
		return fmt.Sprintf("state(%d)", uint8(s))
	}
	return [...]string{"unknown", "unverified", "unreachable", "reachable", "self", "known"}[s]
}

// idleState is the state of a validator that has no live peering.
func idleState(entry peerstore.Entry) State {
	switch entry.State {
	case peerstore.Unknown:
		return Unknown
	case peerstore.Verified:
		return Unreachable
	default:
		return Unverified
	}
}

// Status describes one validator.
type Status struct {
	Key   peerstore.Key
	Name  string
	Peer  peer.ID
	State State
	// Reason says why the validator is not reachable.
	Reason string
	// Leaving is true in the grace period after the key left the set.
	Leaving bool
	// Admitted is true, beside Leaving, for a key that [Service.SetAdmit] let in.
	Admitted bool
	// RTT is the latest round trip of the live peering's heartbeats.
	RTT time.Duration
	// Lanes is indexed by Lane.
	Lanes [2]LaneStats
}

// LaneStats counts one lane's messages to and from one validator, and their
// payload bytes. Sent and Received run on across peerings.
type LaneStats struct {
	QueuedMessages, QueuedBytes     int
	InboxMessages, InboxBytes       int
	SentMessages, SentBytes         uint64
	ReceivedMessages, ReceivedBytes uint64
}

// Targets returns the keys of the validator set, without those that are leaving.
func (s *Service) Targets() []peerstore.Key {
	entries := s.store.View().Entries()
	keys := make([]peerstore.Key, 0, len(entries))
	for _, entry := range entries {
		if !entry.Leaving {
			keys = append(keys, entry.Key)
		}
	}
	return keys
}

// Validators returns the set in its order, and then the keys that are leaving.
func (s *Service) Validators() []Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.refresh()
	var all []Status
	for _, entry := range t.view.Entries() {
		all = append(all, t.status(entry))
	}
	return all
}

// Validator returns the status of one key, if [Service.Validators] has it.
func (s *Service) Validator(key peerstore.Key) (Status, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.refresh()
	if entry, ok := t.view.Lookup(key); ok {
		return t.status(entry), true
	}
	return Status{}, false
}

// status needs mu.
func (t *table) status(entry peerstore.Entry) Status {
	status := Status{Key: entry.Key, Name: entry.Name, Peer: entry.Peer, Leaving: entry.Leaving, Admitted: entry.Admitted, State: Self}
	if r := t.remotes[entry.Key]; r != nil {
		r.describe(&status, entry, t.self)
	} else if t.self.Err != nil {
		status.Reason = reasonOf(t.self.Err)
	}
	return status
}

func (r *remote) describe(status *Status, entry peerstore.Entry, self peerstore.Self) {
	p := r.live.Load()
	for lane, c := range r.s.channels[:tally.Lanes] {
		stats := &status.Lanes[lane]
		stats.addSent(r.sent[lane])
		stats.addQueue(p, c)
		if in := r.s.inboxes.of(c.mailbox, r.key); in != nil {
			stats.addInbox(in.Stats())
		}
	}
	if p != nil {
		status.State, status.RTT = Reachable, time.Duration(p.rtt.Load())
		return
	}
	status.State = idleState(entry)
	switch {
	case entry.State == peerstore.Unknown || entry.State == peerstore.Invalid:
		status.Reason = entry.Reason
	case r.s.closing.Load():
		status.Reason = "this node closed"
	case self.Err != nil && !entry.Claimed:
		status.Reason = entry.Reason
	case self.Key.IsZero():
		status.State, status.Reason = Known, "this node keeps no peerings, since it is not a validator"
	case self.Err != nil:
		status.State, status.Reason = Known, "this node keeps no peerings: "+reasonOf(self.Err)
	case r.refusal() != nil:
		status.Reason = fmt.Sprint(r.refusal())
	case entry.Peer == r.s.host.ID(), r.unclaimed && !entry.Claimed:
		status.Reason = entry.Reason
	case !r.target.dial && r.reason == "":
		status.Reason = "this node does not dial, since its own key is outside the validator set"
	default:
		status.Reason = cmp.Or(r.reason, entry.Reason, "connecting")
	}
}

const (
	// warningTime outlasts several of a refused peer's attempts.
	warningTime         = 30 * time.Second
	ownDuplicateWarning = "duplicate: another running node has this node's peer ID, so the two conflict: stop one of them"
)

func recent(at time.Time) bool { return !at.IsZero() && time.Since(at) < warningTime }

// Warnings returns what an operator should act on.
func (s *Service) Warnings() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var warnings []string
	if recent(s.duplicateAt) {
		warnings = append(warnings, ownDuplicateWarning)
	}
	t := s.refresh()
	if warning := s.callersWarning(t); warning != "" {
		warnings = append(warnings, warning)
	}
	for _, entry := range t.view.Entries() {
		if r := t.remotes[entry.Key]; r != nil && recent(r.duplicateAt) {
			warnings = append(warnings, fmt.Sprintf("duplicate: two running nodes of validator %s conflict over peer ID %s; the older one keeps the peering", entry.Key.Short(), entry.Peer))
		}
	}
	return warnings
}
