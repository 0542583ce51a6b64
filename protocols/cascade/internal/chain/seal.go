// Package chain defines what a log's writers sign: the rolling digest, seals,
// sealed batches and term starts. The same bytes go on the wire and on disk.
// It does no I/O and does not know who a log's writers are.
package chain

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/oasisprotocol/curve25519-voi/primitives/ed25519"
)

// Digest is a SHA-256 sum.
type Digest = [sha256.Size]byte

// Kind says what a seal vouches for.
type Kind byte

// The kinds of seal.
const (
	KindBatch Kind = 1
	KindStart Kind = 2
)

const (
	version = 1
	// fixedSize covers version, kind, three numbers and three digests.
	fixedSize = 2 + 3*8 + 3*sha256.Size
	// MaxSeal bounds a seal with its writer and signature.
	MaxSeal = 256
	// maxLSN leaves room to add to any position without overflow.
	maxLSN = math.MaxInt64

	genesisTag = "foggara/log/1"
	sealTag    = "\xfffoggara/seal/1"
)

// ErrMalformed is input that is not a seal or a batch.
var ErrMalformed = errors.New("malformed")

// Genesis returns a log's digest before its first record. It also identifies
// the log in every signature.
func Genesis(network, name string) Digest {
	b := []byte(genesisTag)
	for _, s := range []string{network, name} {
		b = append(binary.BigEndian.AppendUint32(b, uint32(len(s))), s...)
	}
	return sha256.Sum256(b)
}

// Seal is a writer's signed statement that the log has Digest at Last. It is
// immutable once signed or parsed.
type Seal struct {
	Kind Kind
	Term uint64
	// First is a batch's first LSN. Parent is, for a term start, the term of
	// the record at Last, or 0 if there is none. They share a field on the wire.
	First, Parent uint64
	Last          uint64
	// Prev is the digest before First, and Proofs the hash of the batch's
	// proofs. A term start leaves both zero.
	Prev, Digest, Proofs Digest
	Writer               peer.ID
	// Raw is the encoding, signature included.
	Raw []byte
}

// Sign sets Writer and Raw.
func (s *Seal) Sign(genesis Digest, writer peer.ID, key crypto.PrivKey) error {
	b := append(make([]byte, 0, MaxSeal), version, byte(s.Kind))
	for _, n := range []uint64{s.Term, s.First | s.Parent, s.Last} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	b = append(append(append(b, s.Prev[:]...), s.Digest[:]...), s.Proofs[:]...)
	b = append(append(b, byte(len(writer))), writer...)
	sig, err := key.Sign(signedBytes(genesis, b))
	if err != nil {
		return fmt.Errorf("sign with the node key: %w", err)
	}
	if len(b)+1+len(sig) > MaxSeal {
		return errors.New("the node key's signatures are too long for a seal")
	}
	s.Writer, s.Raw = writer, append(append(b, byte(len(sig))), sig...)
	return nil
}

func signedBytes(genesis Digest, statement []byte) []byte {
	b := make([]byte, 0, len(sealTag)+len(genesis)+len(statement))
	return append(append(append(b, sealTag...), genesis[:]...), statement...)
}

// Verify checks the signature against the key inside Writer.
func (s *Seal) Verify(genesis Digest) error {
	key, err := s.Writer.ExtractPublicKey()
	if err != nil {
		return fmt.Errorf("the seal's writer has no key: %w", err)
	}
	end := fixedSize + 1 + len(s.Writer)
	if !verify(key, signedBytes(genesis, s.Raw[:end]), s.Raw[end+1:]) {
		return errors.New("the seal's signature is wrong")
	}
	return nil
}

// likeStdlib accepts the same Ed25519 signatures as libp2p does.
var likeStdlib = &ed25519.Options{Verify: ed25519.VerifyOptionsStdLib}

// verify is key.Verify, with a faster Ed25519: every hop checks every batch
// before it may store it.
func verify(key crypto.PubKey, message, sig []byte) bool {
	if raw, err := key.Raw(); err == nil && key.Type() == crypto.Ed25519 {
		return ed25519.VerifyWithOptions(raw, message, sig, likeStdlib)
	}
	ok, err := key.Verify(message, sig)
	return ok && err == nil
}

// ParseSeal reads the seal at the start of b and returns what follows it. The
// seal shares no memory with b. Its signature is not checked.
func ParseSeal(b []byte) (*Seal, []byte, error) {
	if len(b) <= fixedSize {
		return nil, nil, fmt.Errorf("%w seal: too short", ErrMalformed)
	}
	if b[0] != version {
		return nil, nil, fmt.Errorf("%w seal: version %d, this release reads %d", ErrMalformed, b[0], version)
	}
	sigAt := fixedSize + 1 + int(b[fixedSize])
	if len(b) <= sigAt {
		return nil, nil, fmt.Errorf("%w seal: too short", ErrMalformed)
	}
	end := sigAt + 1 + int(b[sigAt])
	if end > min(len(b), MaxSeal) {
		return nil, nil, fmt.Errorf("%w seal: wrong length", ErrMalformed)
	}
	s := &Seal{
		Kind: Kind(b[1]), Term: binary.BigEndian.Uint64(b[2:]), Last: binary.BigEndian.Uint64(b[18:]),
		Prev: Digest(b[26:]), Digest: Digest(b[58:]), Proofs: Digest(b[90:]),
		Writer: peer.ID(b[fixedSize+1 : sigAt]), Raw: append([]byte(nil), b[:end]...),
	}
	var ok bool
	switch n := binary.BigEndian.Uint64(b[10:]); s.Kind {
	case KindBatch:
		s.First, ok = n, s.Term >= 1 && n >= 1 && n <= s.Last
	case KindStart:
		s.Parent, ok = n, s.Term >= 2 && n < s.Term && (n == 0) == (s.Last == 0)
	}
	if !ok || s.Last > maxLSN || s.Term > maxLSN {
		return nil, nil, fmt.Errorf("%w seal: impossible kind, term or position", ErrMalformed)
	}
	return s, b[end:], nil
}

// IsStart reports whether b claims to begin with a term start.
func IsStart(b []byte) bool { return len(b) > 1 && Kind(b[1]) == KindStart }

// ParseSeals reads seals that follow one another.
func ParseSeals(b []byte) ([]*Seal, error) {
	var seals []*Seal
	for len(b) > 0 {
		s, rest, err := ParseSeal(b)
		if err != nil {
			return nil, err
		}
		seals, b = append(seals, s), rest
	}
	return seals, nil
}

// JoinSeals is the inverse of ParseSeals. It skips nil seals.
func JoinSeals(seals ...*Seal) []byte {
	var b []byte
	for _, s := range seals {
		if s != nil {
			b = append(b, s.Raw...)
		}
	}
	return b
}
