package snapshot

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

const (
	// A manifest begins like a seal, with a kind that no seal has, so both can be heads.
	version, kind = 1, 3
	// fixedSize covers version, kind, four numbers and three digests.
	fixedSize = 2 + 4*8 + 3*sha256.Size
	// MaxManifest bounds a manifest with its writer and signature.
	MaxManifest = 320

	tag = "\xfffoggara/snapshot/1"
)

var errMalformed = errors.New("malformed snapshot manifest")

// Manifest is a writer's signed statement of the application's state at an LSN.
// It is immutable once signed or parsed.
type Manifest struct {
	// Term and Digest are the log's at LSN.
	Term, LSN uint64
	Digest    chain.Digest
	// Time, in Unix nanoseconds, only orders manifests of one LSN.
	Time uint64
	// Size and Sum describe the state as one file. Root is the hash of block 0.
	Size      uint64
	Sum, Root chain.Digest
	Writer    peer.ID
	// Raw is the encoding, signature included.
	Raw []byte
}

// Sign sets Writer and Raw.
func (m *Manifest) Sign(genesis chain.Digest, writer peer.ID, key crypto.PrivKey) error {
	b := []byte{version, kind}
	for _, n := range []uint64{m.Term, m.LSN, m.Time, m.Size} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	b = slices.Concat(b, m.Digest[:], m.Sum[:], m.Root[:], []byte{byte(len(writer))}, []byte(writer))
	sig, err := key.Sign(slices.Concat([]byte(tag), genesis[:], b))
	if err != nil {
		return fmt.Errorf("sign with the node key: %w", err)
	}
	m.Writer, m.Raw = writer, slices.Concat(b, []byte{byte(len(sig))}, sig)
	return nil
}

// Parse reads exactly one manifest, and copies it. Its signature is not checked.
func Parse(b []byte) (*Manifest, error) {
	if len(b) <= fixedSize || len(b) > MaxManifest || b[0] != version || b[1] != kind {
		return nil, errMalformed
	}
	sigAt := fixedSize + 1 + int(b[fixedSize])
	if len(b) <= sigAt || len(b) != sigAt+1+int(b[sigAt]) {
		return nil, errMalformed
	}
	number := func(i int) uint64 { return binary.BigEndian.Uint64(b[2+8*i:]) }
	m := &Manifest{
		Term: number(0), LSN: number(1), Time: number(2), Size: number(3),
		Digest: chain.Digest(b[34:]), Sum: chain.Digest(b[66:]), Root: chain.Digest(b[98:]),
		Writer: peer.ID(b[fixedSize+1 : sigAt]), Raw: bytes.Clone(b),
	}
	if m.Term == 0 || m.LSN == 0 || m.Size > MaxSize {
		return nil, errMalformed
	}
	return m, nil
}

// Verify checks the signature against the key inside Writer.
func (m *Manifest) Verify(genesis chain.Digest) error {
	key, err := m.Writer.ExtractPublicKey()
	if err != nil {
		return fmt.Errorf("the manifest's writer has no key: %w", err)
	}
	end := fixedSize + 1 + len(m.Writer)
	if ok, err := key.Verify(slices.Concat([]byte(tag), genesis[:], m.Raw[:end]), m.Raw[end+1:]); !ok || err != nil {
		return errors.New("the manifest's signature is wrong")
	}
	return nil
}

// Same reports whether two manifests describe one state, whoever signed them.
func (m *Manifest) Same(other *Manifest) bool {
	return m.LSN == other.LSN && m.Digest == other.Digest && m.Size == other.Size && m.Root == other.Root
}

// Newer orders manifests, the newest first.
func Newer(a, b *Manifest) int {
	return cmp.Or(cmp.Compare(b.LSN, a.LSN), cmp.Compare(b.Time, a.Time), bytes.Compare(a.Raw, b.Raw))
}
