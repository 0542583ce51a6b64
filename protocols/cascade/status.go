package cascade

import (
	"encoding/hex"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Role says whether a node appends to a log or follows it.
type Role string

// The roles.
const (
	RoleWriter   Role = "writer"
	RoleFollower Role = "follower"
)

// String returns the role's name.
func (r Role) String() string { return string(r) }

// State is a log's health on one node.
type State string

// The states.
const (
	// StateOK is a writer, or a follower that keeps up with its feeder.
	StateOK State = "ok"
	// StateCatchingUp is a follower that has a feeder and is behind.
	StateCatchingUp State = "catching-up"
	// StateNoFeeder is a follower that is looking for a feeder.
	StateNoFeeder State = "no-feeder"
	// StatePruned means that no reachable feeder has the next record. It
	// clears when one does, or by [Log.Resync].
	StatePruned State = "pruned"
	// StateDiverged means that a writer's signature contradicts the records
	// held here, or that they are too damaged to open. Only [Log.Resync]
	// clears it.
	StateDiverged State = "diverged"
)

// String returns the state's name.
func (s State) String() string { return string(s) }

// Digest is the rolling SHA-256 of a log up to some record. As text it is hex.
type Digest [32]byte

// String returns the digest in lower-case hex.
func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// MarshalText returns the digest in lower-case hex.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads 64 hex digits in either case.
func (d *Digest) UnmarshalText(text []byte) error {
	b, err := hex.DecodeString(string(text))
	if err != nil || len(b) != len(d) {
		return fmt.Errorf("%w: digest %.70q: write it as 64 hex digits", ErrInvalid, text)
	}
	*d = Digest(b)
	return nil
}

// Status is a snapshot of one log on one node.
type Status struct {
	Name   string
	Shared bool
	Role   Role
	State  State
	// Reason explains a state other than ok, in one line.
	Reason string
	// Current is set in StateNoFeeder if other nodes answered and none has a later
	// record, as while the writer is down.
	Current bool
	// Fault is the last storage failure or damage, or empty.
	Fault string
	// Term is the highest term known, and Writer its owner. Writer is empty
	// for a shared log.
	Term   uint64
	Writer peer.ID
	// First is the oldest record held, Applied+1 if there is none. Confirmed
	// is the Relay's UpstreamConfirmed. Head is the highest sealed LSN heard,
	// and at least Applied.
	First, Applied, Confirmed, Head uint64
	// Missed is the last of the records that this node never had, since it began
	// after they were pruned, or 0.
	Missed uint64
	// Digest covers the log up to Applied.
	Digest Digest
	// Bytes is the size of the batches held. SentBytes counts the batches
	// sent to followers since the log was opened.
	Bytes, SentBytes uint64
	// Feeder is the node that streams to this one, or empty. Path leads from
	// the top of the tree to Feeder, inclusive.
	Feeder peer.ID
	Path   []peer.ID
	// Slots is sorted by peer ID.
	Slots []SlotStatus
	// Conflicts has at most one entry for each writer.
	Conflicts []Conflict
	// Snapshots has those held, and the progress of a fetch.
	Snapshots SnapshotStatus
	// ReplicaTimeouts counts the waits for replicas that failed since the log was opened.
	ReplicaTimeouts uint64
}

// SlotStatus describes one follower of this node.
type SlotStatus struct {
	ID peer.ID
	// Applied is synced on the follower itself, and Confirmed also on every
	// node below it.
	Applied, Confirmed uint64
	Connected          bool
	// AbsentSince is when the follower left, if it is not connected.
	AbsentSince time.Time
	// Lapsed is a connected follower beyond the lag cap: its slot holds no
	// records until it catches up.
	Lapsed bool
}

// Conflict reports a writer that sealed records which this node cannot accept.
type Conflict struct {
	Writer peer.ID
	LSN    uint64
	Reason string
}

// PruneResult is the outcome of [Log.Prune].
type PruneResult struct {
	// First is the oldest record now held, and Bytes the size of the batches removed.
	First, Bytes uint64
	// HeldBy is the slot that stopped the pruning at HeldAt, or empty.
	HeldBy peer.ID
	HeldAt uint64
}

// ResyncResult is the outcome of [Log.Resync].
type ResyncResult struct {
	// Applied is the last record kept, and Dropped the number removed.
	Applied, Dropped uint64
	// File holds the dropped records as JSON lines; for a damaged log it is
	// the directory of the old database. A log in memory has no file, and
	// returns them in Records.
	File    string
	Records []Record
}
