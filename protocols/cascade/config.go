package cascade

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/routing"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/flow"
)

// Limits of a log.
const (
	// MaxRecordSize is the largest payload: 16 MiB.
	MaxRecordSize = chain.MaxPayload
	// MaxProofSize is the largest proof: 4 MiB.
	MaxProofSize = chain.MaxProof
	// MaxAppendSize bounds the payloads and proofs of one call.
	MaxAppendSize = 256 << 20
	// MaxWriters bounds the writers, retired ones included, of a log that is not shared: 100.
	MaxWriters = chain.TermStride
	// MaxSharedWriters bounds the writers, retired ones included, of a shared log.
	MaxSharedWriters = 4096
)

// Defaults of [Config].
const (
	defaultMaxFollowers   = 16
	defaultMaxAbsentSlots = 64
	defaultMaxSnapshots   = 2
	defaultLagCap         = 1 << 30
	defaultSlotExpiry     = 24 * time.Hour
	defaultTimeout        = 6 * time.Second
)

// Config holds the settings that all logs of a node share. A zero field takes
// its default.
type Config struct {
	// Network is the network's name. Every digest starts from it.
	Network string
	// Dir holds one directory for each log. Empty keeps the logs in memory.
	Dir string
	// Pacer keeps log traffic from building a queue in front of votes. Nil is unpaced.
	Pacer *flow.Pacer
	// Budget bounds the memory of all logs: their stores, and the queues of their
	// streams. Nil bounds each log by itself.
	Budget *flow.Budget
	// Routing, if set, finds the addresses of writers.
	Routing routing.PeerRouting
	// Preferred names followers that displace strangers at a full feeder, as
	// a log's writers always do, and that count as replicas. It must not block or
	// call this package.
	Preferred func(peer.ID) bool
	// MaxFollowers is how many followers of one log this node streams to (16).
	MaxFollowers int
	// MaxAbsentSlots is how many slots of one log are kept for absent followers (64).
	MaxAbsentSlots int
	// LagCap is how many bytes a slot may lag and still hold records (1 GiB).
	LagCap uint64
	// SlotExpiry is how long a slot outlives its follower's last visit (24 h).
	SlotExpiry time.Duration
	// Timeout is how long a feeder or follower may be silent, or a feeder may
	// withhold records (6 s). Keep-alives go out once a second, so it is at least 2 s.
	Timeout time.Duration
	// MaxSnapshots is how many snapshots of one log this node keeps, the newest (2).
	MaxSnapshots int
	// NoSnapshots keeps none: the node serves none, publishes none, and deletes
	// one that it has fetched as soon as that is open.
	NoSnapshots bool

	fs vfs.FS // tests inject faults here
}

func (c Config) withDefaults() (Config, error) {
	switch {
	case c.Network == "":
		return c, fmt.Errorf("%w: the network has no name: set Config.Network", ErrInvalid)
	case c.MaxFollowers < 0 || c.MaxAbsentSlots < 0 || c.MaxSnapshots < 0 || c.SlotExpiry < 0:
		return c, fmt.Errorf("%w: MaxFollowers, MaxAbsentSlots, MaxSnapshots and SlotExpiry must not be negative", ErrInvalid)
	case c.Timeout != 0 && c.Timeout < 2*tick:
		return c, fmt.Errorf("%w: a timeout of %s would expire between keep-alives: use %s or more", ErrInvalid, c.Timeout, 2*tick)
	}
	c.MaxFollowers = cmp.Or(c.MaxFollowers, defaultMaxFollowers)
	c.MaxAbsentSlots = cmp.Or(c.MaxAbsentSlots, defaultMaxAbsentSlots)
	c.MaxSnapshots = cmp.Or(c.MaxSnapshots, defaultMaxSnapshots)
	c.LagCap = cmp.Or(c.LagCap, defaultLagCap)
	c.SlotExpiry = cmp.Or(c.SlotExpiry, defaultSlotExpiry)
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	if c.fs == nil {
		c.fs = vfs.Default
		if c.Dir == "" {
			c.fs = vfs.NewMem()
		}
	}
	return c, nil
}

// tick paces keep-alives, watchdogs, retention and the lazy saving of slots.
const tick = time.Second

// LogConfig describes one log. Name, Writers, Shared and Retired must be the
// same on every node; the rest is this node's own.
type LogConfig struct {
	// Name is 1 to 64 letters, digits, dots, dashes and underscores.
	Name string
	// Writers may seal records. The first writes until another is promoted.
	// A writer's place decides which terms it owns, so the list only grows
	// at its end.
	Writers []peer.ID
	// Shared lets every writer append the same agreed records with AppendAt.
	Shared bool
	// Retired ends the authority of some of the Writers.
	Retired []Retirement
	// From pins the feeder, and must end in /p2p/ID. Nil lets the node choose.
	From multiaddr.Multiaddr
	// RetainBytes prunes what lies before the newest RetainBytes, as far as
	// slots and the newest snapshot allow. Zero keeps everything.
	RetainBytes uint64
	// Verify, if set, must accept each record from another node before it is
	// applied. It may run concurrently, and must not change the record. A log
	// that had one applies nothing after a restart until Open gives it again.
	Verify func(Record) error
	// VerifySnapshot, if set, must accept another node's snapshot before this one
	// uses or keeps it. It may read the state. After a refusal the next newest is tried.
	VerifySnapshot func(Snapshot, io.Reader) error
}

// Retirement is the position up to which a writer's seals count.
type Retirement struct {
	Writer peer.ID
	LSN    uint64
	// Digest is the log's digest at LSN. It is ignored if LSN is 0.
	Digest Digest
}

var logName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)

// Check reports the first mistake in c, as [ErrInvalid].
func (c LogConfig) Check() error {
	if !logName.MatchString(c.Name) {
		return fmt.Errorf("%w: log name %.70q: use 1 to 64 letters, digits, dots, dashes and underscores", ErrInvalid, c.Name)
	}
	invalid := func(format string, args ...any) error {
		return fmt.Errorf("%w: log %q: %s", ErrInvalid, c.Name, fmt.Sprintf(format, args...))
	}
	limit := MaxWriters
	if c.Shared {
		limit = MaxSharedWriters
	}
	if len(c.Writers) == 0 || len(c.Writers) > limit {
		return invalid("it has %d writers: list 1 to %d peer IDs", len(c.Writers), limit)
	}
	for i, w := range c.Writers {
		if _, err := w.ExtractPublicKey(); err != nil {
			return invalid("writer %q does not contain its public key: a writer needs an Ed25519 or secp256k1 node key", w)
		}
		if slices.Contains(c.Writers[:i], w) {
			return invalid("writer %s is listed twice", w)
		}
	}
	for _, r := range c.Retired {
		if !slices.Contains(c.Writers, r.Writer) {
			return invalid("retired writer %s must stay in the list of writers", r.Writer)
		}
		if first, _ := c.retirement(r.Writer); first != r {
			return invalid("writer %s is retired at two positions", r.Writer)
		}
	}
	if len(c.From) > 0 {
		if _, err := peer.AddrInfoFromP2pAddr(c.From); err != nil {
			return invalid("feeder address %q must end in /p2p/ID", c.From)
		}
	}
	return nil
}

func (c LogConfig) retirement(w peer.ID) (Retirement, bool) {
	for _, r := range c.Retired {
		if r.Writer == w {
			return r, true
		}
	}
	return Retirement{}, false
}

// active reports whether w is a listed writer that is not retired.
func (c LogConfig) active(w peer.ID) bool {
	_, retired := c.retirement(w)
	return !retired && slices.Contains(c.Writers, w)
}

// owner returns the only writer that may use a term, or "".
func (c LogConfig) owner(term uint64) peer.ID {
	if i := chain.Owner(term); !c.Shared && i < len(c.Writers) {
		return c.Writers[i]
	}
	return ""
}

func (c LogConfig) clone() LogConfig {
	c.Writers, c.Retired, c.From = slices.Clone(c.Writers), slices.Clone(c.Retired), slices.Clone(c.From)
	return c
}

// over fills what c leaves out from the stored configuration.
func (c LogConfig) over(old LogConfig) LogConfig {
	if isPrefix(c.Writers, old.Writers) {
		c.Writers = old.Writers
	}
	for _, r := range old.Retired {
		if _, given := c.retirement(r.Writer); !given && slices.Contains(c.Writers, r.Writer) {
			c.Retired = append(c.Retired, r)
		}
	}
	if len(c.From) == 0 {
		c.From = old.From
	}
	if c.Verify == nil {
		c.Verify = old.Verify
	}
	if c.VerifySnapshot == nil {
		c.VerifySnapshot = old.VerifySnapshot
	}
	c.RetainBytes = cmp.Or(c.RetainBytes, old.RetainBytes)
	return c
}

func isPrefix(short, long []peer.ID) bool {
	return len(short) <= len(long) && slices.Equal(short, long[:len(short)])
}
