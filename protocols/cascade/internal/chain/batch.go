package chain

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"iter"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

// Limits of a batch.
const (
	MaxPayload = 16 << 20
	MaxProof   = 4 << 20
	// MaxBody bounds the encoded records of a batch that has more than one.
	MaxBody = 1 << 20
	// MaxBatch bounds any encoded batch.
	MaxBatch = MaxSeal + maxOverhead + MaxPayload + MaxProof

	maxOverhead = 2 * binary.MaxVarintLen32
)

// Record is one record of a batch. Its slices point into the batch.
type Record struct {
	LSN, Term      uint64
	Payload, Proof []byte
}

// Batch is a seal followed by its records, each as the uvarint lengths of
// payload and proof and then those bytes.
type Batch struct {
	Seal *Seal
	// Raw is the whole encoding. It is shared and never changed.
	Raw []byte
}

// ParseBatch reads a batch's seal, and keeps raw. Check examines the records.
func ParseBatch(raw []byte) (Batch, error) {
	s, body, err := ParseSeal(raw)
	switch {
	case err != nil:
		return Batch{}, err
	case s.Kind != KindBatch:
		return Batch{}, fmt.Errorf("%w batch: it starts with a term start", ErrMalformed)
	case len(raw) > MaxBatch || len(body) > MaxBody && s.First != s.Last:
		return Batch{}, fmt.Errorf("%w batch: too large", ErrMalformed)
	}
	return Batch{Seal: s, Raw: raw}, nil
}

func (b Batch) body() []byte { return b.Raw[len(b.Seal.Raw):] }

// cut splits the first record off a body. Lengths must be in their shortest
// form, so that a relay cannot pad a batch.
func cut(body []byte) (payload, proof, rest []byte, ok bool) {
	var size [2]uint64
	for i := range size {
		v, n := binary.Uvarint(body)
		if n <= 0 || n > 1 && body[n-1] == 0 {
			return nil, nil, nil, false
		}
		size[i], body = v, body[n:]
	}
	mid, end := size[0], size[0]+size[1]
	if size[0] > MaxPayload || size[1] > MaxProof || end > uint64(len(body)) {
		return nil, nil, nil, false
	}
	if end > mid {
		proof = body[mid:end:end]
	}
	return body[:mid:mid], proof, body[end:], true
}

// Records yields the records above an LSN, of a batch that passed Check.
func (b Batch) Records(after uint64) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		body := b.body()
		for lsn := b.Seal.First; lsn <= b.Seal.Last; lsn++ {
			payload, proof, rest, ok := cut(body)
			if !ok || lsn > after && !yield(Record{lsn, b.Seal.Term, payload, proof}) {
				return
			}
			body = rest
		}
	}
}

// Digests yields each record with the log's digest after it.
func (b Batch) Digests() iter.Seq2[Record, Digest] {
	return func(yield func(Record, Digest) bool) {
		r := newRoller(b.Seal.Prev, b.Seal.Term)
		for rec := range b.Records(0) {
			r.add(rec.Payload)
			if !yield(rec, r.digest()) {
				return
			}
		}
	}
}

// DigestAt returns the log's digest at an LSN from First-1 to Last.
func (b Batch) DigestAt(lsn uint64) Digest {
	if lsn == b.Seal.Last {
		return b.Seal.Digest
	}
	if lsn >= b.Seal.First {
		for rec, d := range b.Digests() {
			if rec.LSN == lsn {
				return d
			}
		}
	}
	return b.Seal.Prev
}

// Check reports whether the records are exactly those that the seal describes.
func (b Batch) Check() error {
	s := b.Seal
	count, digest, proofs, ok := summarize(b.body(), s.Prev, s.Term)
	switch {
	case !ok || count != s.Last-s.First+1:
		return fmt.Errorf("%w batch: it does not hold records %d to %d", ErrMalformed, s.First, s.Last)
	case digest != s.Digest || proofs != s.Proofs:
		return fmt.Errorf("records %d to %d do not match their seal", s.First, s.Last)
	}
	return nil
}

// summarize computes what a seal says about a body. Only proofs that exist
// are hashed, each with its index, so records without one cost nothing.
func summarize(body []byte, prev Digest, term uint64) (count uint64, digest, proofs Digest, ok bool) {
	r, p := newRoller(prev, term), sha256.New()
	for ; len(body) > 0; count++ {
		payload, proof, rest, ok := cut(body)
		if !ok {
			return 0, digest, proofs, false
		}
		r.add(payload)
		if len(proof) > 0 {
			p.Write(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, count), uint64(len(proof))))
			p.Write(proof)
		}
		body = rest
	}
	return count, r.digest(), Digest(p.Sum(nil)), true
}

// roller computes digest = SHA-256(digest, term, payload) without allocating.
type roller struct {
	h     hash.Hash
	state [sha256.Size + 8]byte
}

func newRoller(prev Digest, term uint64) *roller {
	r := &roller{h: sha256.New()}
	binary.BigEndian.PutUint64(r.state[copy(r.state[:], prev[:]):], term)
	return r
}

func (r *roller) add(payload []byte) {
	r.h.Reset()
	r.h.Write(r.state[:])
	r.h.Write(payload)
	r.h.Sum(r.state[:0])
}

func (r *roller) digest() Digest { return Digest(r.state[:]) }

// Builder encodes records into as few batches as MaxBody allows. The zero
// value is empty.
type Builder struct {
	// Expect is a guess at the total size, which saves growing the first buffer.
	Expect int

	// Each buffer starts with MaxSeal spare bytes, so sealing copies no record.
	bufs  [][]byte
	count uint64
	size  int
}

// Size returns the most bytes that a record takes in a batch.
func Size(payload, proof []byte) int { return maxOverhead + len(payload) + len(proof) }

// Add copies one record. The caller has checked MaxPayload and MaxProof.
func (w *Builder) Add(payload, proof []byte) {
	size, last := Size(payload, proof), len(w.bufs)-1
	if last < 0 || len(w.bufs[last])-MaxSeal+size > MaxBody {
		w.bufs = append(w.bufs, make([]byte, MaxSeal, MaxSeal+max(size, min(w.Expect-w.size, MaxBody))))
		last++
	}
	b := w.bufs[last]
	if need := len(b) + size; need > cap(b) {
		// append would grow by a quarter, and copy a large batch many times.
		b = append(make([]byte, 0, min(2*need, MaxSeal+MaxBody)), b...)
	}
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(len(payload))), uint64(len(proof)))
	w.bufs[last] = append(append(b, payload...), proof...)
	w.count++
	w.size += size
}

// Count returns the number of records added.
func (w *Builder) Count() uint64 { return w.count }

// Size returns the sum of the records' sizes.
func (w *Builder) Size() int { return w.size }

// Seal signs the records as those that follow the digest prev at LSN after.
// The Builder must not be used again.
func (w *Builder) Seal(genesis Digest, writer peer.ID, key crypto.PrivKey, term, after uint64, prev Digest) ([]Batch, error) {
	batches := make([]Batch, 0, len(w.bufs))
	for _, buf := range w.bufs {
		count, digest, proofs, ok := summarize(buf[MaxSeal:], prev, term)
		if !ok {
			return nil, errors.New("a record is beyond its size limit")
		}
		s := &Seal{Kind: KindBatch, Term: term, First: after + 1, Last: after + count, Prev: prev, Digest: digest, Proofs: proofs}
		if err := s.Sign(genesis, writer, key); err != nil {
			return nil, err
		}
		raw := buf[MaxSeal-len(s.Raw):]
		copy(raw, s.Raw)
		batches = append(batches, Batch{Seal: s, Raw: raw})
		after, prev = s.Last, digest
	}
	return batches, nil
}
