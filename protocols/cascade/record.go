package cascade

import (
	"fmt"
	"strconv"
	"strings"
)

// Record is one entry of a log. The first LSN and the first term are 1.
type Record struct {
	LSN, Term uint64
	// Payload is opaque. Proof, such as a certificate, is stored, sealed and
	// forwarded with it, but lies outside the digest, so the writers of a
	// shared log may each give their own.
	Payload, Proof []byte
}

// Bookmark names one record. The term tells it from a record that took the
// same LSN after a promotion.
type Bookmark struct{ Term, LSN uint64 }

// String returns "TERM:LSN".
func (b Bookmark) String() string { return fmt.Sprintf("%d:%d", b.Term, b.LSN) }

// ParseBookmark reads the form "TERM:LSN", as in "3:500".
func ParseBookmark(s string) (Bookmark, error) {
	t, l, _ := strings.Cut(strings.TrimSpace(s), ":")
	term, termErr := strconv.ParseUint(t, 10, 64)
	lsn, lsnErr := strconv.ParseUint(l, 10, 64)
	if termErr != nil || lsnErr != nil {
		return Bookmark{}, fmt.Errorf("%w: bookmark %.50q: write it as TERM:LSN, such as 3:500", ErrInvalid, s)
	}
	return Bookmark{Term: term, LSN: lsn}, nil
}

// MarshalText returns the form of [Bookmark.String].
func (b Bookmark) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

// UnmarshalText reads the form of [ParseBookmark].
func (b *Bookmark) UnmarshalText(text []byte) error {
	parsed, err := ParseBookmark(string(text))
	if err == nil {
		*b = parsed
	}
	return err
}
