package heads

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/protocols/heads/internal/pb"
)

// The limits of one announcement.
const (
	MaxHeads    = 64  // heads in an announcement
	MaxHeadSize = 512 // bytes in a head
	MaxNameSize = 255 // bytes in the name of a topic or network

	// maxEncodedSize leaves room for the names and an RSA-8192 key and signature.
	maxEncodedSize = 36 << 10
	signingPrefix  = "foggara/heads/1:"
)

var (
	// ErrTooLarge reports too many heads, or a head or announcement that is too long.
	ErrTooLarge = errors.New("announcement over the limits")
	// ErrMalformed reports bytes that are no announcement in canonical form.
	ErrMalformed = errors.New("malformed announcement")
	// ErrBadSignature reports an announcement that its origin did not sign.
	ErrBadSignature = errors.New("announcement not signed by its origin")
	// ErrInvalidName reports an unusable name for a topic or network.
	ErrInvalidName = errors.New("invalid name")
)

// ID identifies an announcement: the SHA-256 of its encoding, signature included.
type ID [sha256.Size]byte

// String returns the ID in lower-case hex.
func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Announcement is one origin's current heads on one topic.
type Announcement struct {
	Network string
	Topic   string
	Origin  peer.ID
	// Timestamp orders the origin's announcements. It is a counter, not a time of day.
	Timestamp uint64
	// Heads are sorted and distinct.
	Heads [][]byte
	// PublicKey is set only if Origin does not contain the key.
	PublicKey []byte
	Signature []byte
	// TTL is the number of hops left on the repair path. It is not signed,
	// encoded or part of the ID.
	TTL int
}

// ID hashes the announcement. One that cannot be encoded has the zero ID.
func (a Announcement) ID() ID {
	data, err := a.MarshalBinary()
	if err != nil {
		return ID{}
	}
	return sha256.Sum256(data)
}

// Sign makes key's owner the origin, and signs.
func (a *Announcement) Sign(key crypto.PrivKey) (err error) {
	if a.Origin, err = peer.IDFromPrivateKey(key); err != nil {
		return err
	}
	a.PublicKey = nil
	if _, err := a.Origin.ExtractPublicKey(); err != nil {
		if a.PublicKey, err = crypto.MarshalPublicKey(key.GetPublic()); err != nil {
			return err
		}
	}
	body, err := a.body()
	if err != nil {
		return err
	}
	a.Signature, err = key.Sign(append([]byte(signingPrefix), body...))
	return err
}

// Verify returns [ErrBadSignature] unless the origin signed the announcement.
func (a Announcement) Verify() error {
	key, err := a.Origin.ExtractPublicKey()
	if err != nil {
		key, err = crypto.UnmarshalPublicKey(a.PublicKey)
		if err != nil || !a.Origin.MatchesPublicKey(key) {
			return fmt.Errorf("%w: it lacks the origin's public key", ErrBadSignature)
		}
	}
	body, err := a.body()
	if err != nil {
		return err
	}
	if ok, err := key.Verify(append([]byte(signingPrefix), body...), a.Signature); err != nil || !ok {
		return ErrBadSignature
	}
	return nil
}

// MarshalBinary returns the wire form.
func (a Announcement) MarshalBinary() ([]byte, error) {
	body, err := a.body()
	if err != nil {
		return nil, err
	}
	return proto.Marshal(&pb.SignedAnnouncement{Body: body, Signature: a.Signature})
}

// UnmarshalBinary reads the wire form and checks the limits, but not the signature.
func (a *Announcement) UnmarshalBinary(data []byte) error {
	if len(data) > maxEncodedSize {
		return fmt.Errorf("%w: %d bytes, at most %d", ErrTooLarge, len(data), maxEncodedSize)
	}
	var signed pb.SignedAnnouncement
	var body pb.Announcement
	if proto.Unmarshal(data, &signed) != nil || proto.Unmarshal(signed.Body, &body) != nil {
		return ErrMalformed
	}
	origin, err := peer.IDFromBytes(body.Origin)
	if err != nil {
		return fmt.Errorf("%w: the origin is no peer ID", ErrMalformed)
	}
	got := Announcement{
		Network: body.Network, Topic: body.Topic, Origin: origin, Timestamp: body.Timestamp,
		Heads: body.Heads, PublicKey: body.PublicKey, Signature: signed.Signature,
	}
	if err := checkHeads(got.Heads); err != nil {
		return err
	}
	// Otherwise anyone could re-encode an announcement under a higher ID, and it would be news again.
	if again, err := got.MarshalBinary(); err != nil || !bytes.Equal(again, data) {
		return fmt.Errorf("%w: not in canonical form", ErrMalformed)
	}
	*a = got
	return nil
}

func (a Announcement) body() ([]byte, error) {
	body, err := proto.Marshal(&pb.Announcement{
		Network: a.Network, Topic: a.Topic, Origin: []byte(a.Origin), Timestamp: a.Timestamp,
		Heads: a.Heads, PublicKey: a.PublicKey,
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return body, nil
}

func (a Announcement) clone() Announcement {
	a.Heads = cloneHeads(a.Heads)
	a.PublicKey = bytes.Clone(a.PublicKey)
	a.Signature = bytes.Clone(a.Signature)
	return a
}

// version places an announcement among those of its origin.
type version struct {
	origin    peer.ID
	timestamp uint64
	id        ID
}

func (v version) after(w version) bool {
	return cmp.Or(cmp.Compare(v.timestamp, w.timestamp), bytes.Compare(v.id[:], w.id[:])) > 0
}

func cloneHeads(heads [][]byte) [][]byte {
	out := slices.Clone(heads)
	for i := range out {
		out[i] = bytes.Clone(out[i])
	}
	return out
}

// sortHeads returns a sorted copy without repeats.
func sortHeads(heads [][]byte) ([][]byte, error) {
	heads = cloneHeads(heads)
	slices.SortFunc(heads, bytes.Compare)
	heads = slices.CompactFunc(heads, bytes.Equal)
	return heads, checkHeads(heads)
}

func checkHeads(heads [][]byte) error {
	if len(heads) > MaxHeads {
		return fmt.Errorf("%w: %d heads, announce at most %d", ErrTooLarge, len(heads), MaxHeads)
	}
	for i, head := range heads {
		if len(head) > MaxHeadSize {
			return fmt.Errorf("%w: a head has %d bytes, at most %d fit: announce its hash", ErrTooLarge, len(head), MaxHeadSize)
		}
		if i > 0 && bytes.Compare(heads[i-1], head) >= 0 {
			return fmt.Errorf("%w: heads are not sorted and distinct", ErrMalformed)
		}
	}
	return nil
}

func checkName(kind, name string) error {
	if name == "" || len(name) > MaxNameSize || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w for a %s: use 1 to %d bytes of UTF-8 without control characters", ErrInvalidName, kind, MaxNameSize)
	}
	return nil
}
