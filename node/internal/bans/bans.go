// Package bans keeps peers and ranges of addresses away from a host.
package bans

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/stored"
)

// Max bounds the bans in force.
const Max = 4096

var (
	// ErrTarget means that a text is neither a peer ID nor a range of addresses.
	ErrTarget = errors.New("not a peer ID, an IP address or a range such as 192.0.2.0/24")
	// ErrNotBanned means that no ban has exactly that target.
	ErrNotBanned = errors.New("not banned")
	// ErrFull means that Max bans are in force.
	ErrFull = fmt.Errorf("%d bans are in force: lift some, or ban a range", Max)
)

// Target is a peer, or else a range of addresses.
type Target struct {
	Peer  peer.ID
	Range netip.Prefix
}

// ParseTarget gives every spelling of a target the same value.
func ParseTarget(s string) (Target, error) {
	s = strings.TrimSpace(s)
	prefix, err := netip.ParsePrefix(s)
	if ip, bad := netip.ParseAddr(s); bad == nil {
		prefix, err = ip.Prefix(ip.BitLen())
	}
	if err == nil {
		if prefix.Addr().Is4In6() && prefix.Bits() >= 96 {
			prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
		}
		return Target{Range: prefix.Masked()}, nil
	}
	id, err := peer.Decode(s)
	if err != nil {
		return Target{}, fmt.Errorf("%.80q is %w", s, ErrTarget)
	}
	return Target{Peer: id}, nil
}

func (t Target) String() string {
	if t.Peer != "" {
		return t.Peer.String()
	}
	return t.Range.String()
}

// MarshalText implements encoding.TextMarshaler.
func (t Target) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Target) UnmarshalText(text []byte) (err error) {
	*t, err = ParseTarget(string(text))
	return err
}

// Ban is a target, and when its ban ends. The zero time is never.
type Ban struct {
	Target Target    `json:"target"`
	Until  time.Time `json:"until,omitzero"`
}

type file struct {
	stored.Versioned
	Bans []Ban `json:"bans"`
}

// table is when each ban ends. It is replaced, and never changed.
type table map[Target]time.Time

func (t table) has(target Target) bool {
	until, ok := t[target]
	return ok && (until.IsZero() || time.Now().Before(until))
}

func (t table) inForce() (bans []Ban) {
	for target, until := range t {
		if t.has(target) {
			bans = append(bans, Ban{target, until})
		}
	}
	slices.SortFunc(bans, func(a, b Ban) int { return strings.Compare(a.Target.String(), b.Target.String()) })
	return bans
}

// List is the bans of one node. A change is saved before it takes effect.
type List struct {
	path    string
	changes sync.Mutex
	table   atomic.Pointer[table]
}

// Open reads the bans at path. An empty path keeps them in memory.
func Open(path string) (*List, error) {
	var saved file
	if _, err := stored.ReadJSON(path, &saved, "restore it, or delete it to lift every ban"); err != nil {
		return nil, err
	}
	l, t := &List{path: path}, table{}
	for _, ban := range saved.Bans {
		t[ban.Target] = ban.Until
	}
	delete(t, Target{})
	l.table.Store(&t)
	return l, nil
}

// All returns the bans in force, sorted by target.
func (l *List) All() []Ban { return l.table.Load().inForce() }

// Add replaces any ban of the same target.
func (l *List) Add(ban Ban) error {
	return l.change(func(t table) error {
		if t[ban.Target] = ban.Until; len(t) > Max {
			return ErrFull
		}
		return nil
	})
}

// Remove lifts the ban of exactly this target.
func (l *List) Remove(target Target) error {
	return l.change(func(t table) error {
		if !t.has(target) {
			return fmt.Errorf("%s is %w", target, ErrNotBanned)
		}
		delete(t, target)
		return nil
	})
}

func (l *List) change(edit func(table) error) error {
	l.changes.Lock()
	defer l.changes.Unlock()
	t := maps.Clone(*l.table.Load())
	maps.DeleteFunc(t, func(target Target, _ time.Time) bool { return !t.has(target) })
	if err := edit(t); err != nil {
		return err
	}
	if err := stored.WriteJSON(l.path, &file{Bans: t.inForce()}); err != nil {
		return fmt.Errorf("cannot save the bans: %w", err)
	}
	l.table.Store(&t)
	return nil
}

// Covers reports whether a ban covers the peer or its address. Either may be empty.
func (l *List) Covers(id peer.ID, addr multiaddr.Multiaddr) bool {
	t := *l.table.Load()
	if len(t) == 0 || t.has(Target{Peer: id}) {
		return len(t) > 0
	}
	ip := dial.IP(addr)
	for bits := 0; ip.IsValid() && bits <= ip.BitLen(); bits++ {
		if prefix, _ := ip.Prefix(bits); t.has(Target{Range: prefix}) {
			return true
		}
	}
	return false
}
