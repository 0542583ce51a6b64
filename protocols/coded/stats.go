package coded

import (
	"fmt"
	"time"
)

// warningTime is how long a warning outlasts its cause.
const warningTime = 30 * time.Second

const inboxWarning = "coded messages were lost because the inbox is full: receive them, or raise its size"

// Stats counts what has happened since the start, and what is held now.
type Stats struct {
	// Sent counts this node's messages, and SentAsCopies those of them that had no relays.
	Sent, SentAsCopies uint64
	// Delivered counts the messages that were put in the inbox. Of those,
	// Decoded needed parity, and Repaired made this node ask for copies.
	Delivered, Decoded, Repaired uint64
	// PiecesSent were parts of shares, and CopiesSent were not.
	PiecesSent, CopiesSent uint64
	// PiecesStored were of use when they arrived, and PiecesUnused were not.
	PiecesStored, PiecesUnused uint64
	// Evicted counts the messages whose pieces made room for others within their 30 s.
	Evicted uint64
	// HeldBytes is the memory that pieces hold or are promised.
	HeldBytes                 int
	InboxMessages, InboxBytes int
	Drops                     Drops
}

// Drops counts what this node refused or lost, by reason.
type Drops struct {
	// InboxFull counts whole messages that Receive never returned.
	InboxFull uint64
	// Incomplete counts messages that were forgotten before they were whole.
	Incomplete uint64
	// Invalid counts pieces and notes that no honest peer sends.
	Invalid uint64

	// These count messages whose shares were refused. They may still arrive as copies.
	Miscoded, TooFewRelays, Unexpected, NoRoom uint64

	// These count headers, of which each relay sends one.
	UnknownOrigin, TooLarge, Old uint64
}

// Stats returns the current counts.
func (s *Service) Stats() Stats {
	s.mu.Lock()
	c, held := s.core.Counts()
	s.mu.Unlock()
	in := s.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	return Stats{
		Sent: c.Sent, SentAsCopies: c.SentAsCopies, Delivered: c.Delivered, Decoded: c.Decoded, Repaired: c.Repaired,
		PiecesSent: c.PiecesSent, CopiesSent: c.CopiesSent, PiecesStored: c.PiecesStored, PiecesUnused: c.PiecesUnused,
		Evicted: c.Evicted, HeldBytes: held, InboxMessages: in.messages, InboxBytes: in.bytes,
		Drops: Drops{
			InboxFull: in.dropped, Incomplete: c.Incomplete, Invalid: c.Invalid,
			Miscoded: c.Miscoded, TooFewRelays: c.TooFewRelays, Unexpected: c.Unexpected, NoRoom: c.NoRoom,
			UnknownOrigin: c.UnknownOrigin, TooLarge: c.TooLarge, Old: c.Old,
		},
	}
}

// Warnings returns what an operator should act on.
func (s *Service) Warnings() (warnings []string) {
	s.inbox.mu.Lock()
	if recent(s.inbox.droppedAt) {
		warnings = append(warnings, inboxWarning)
	}
	s.inbox.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.core.LastTooLarge(); recent(last.At) {
		warnings = append(warnings, fmt.Sprintf("validator %s sent a coded message of %d bytes, and this node's limit is %d: give every validator the same limit",
			last.Origin.Short(), last.Size, s.cfg.MaxPayload))
	}
	return warnings
}

func recent(at time.Time) bool { return !at.IsZero() && time.Since(at) < warningTime }
