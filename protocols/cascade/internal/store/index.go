package store

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/cockroachdb/pebble/v2"
)

const (
	keySize = 16
	// An entry's value is a zero, with which no batch starts, and then its fields.
	entrySize = 1 + 8 + 8 + 4 + 1
)

// position is a key: where a batch ends, as an LSN and as the count of batch
// bytes up to there. Keys only ascend, so no table overlaps another.
type position struct{ lsn, offset uint64 }

func (p position) append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, p.lsn), p.offset)
}

func (p position) key() []byte { return p.append(make([]byte, 0, keySize)) }

// above returns the key that divides the batches up to lsn from later ones.
func above(lsn uint64) []byte { return position{lsn, math.MaxUint64}.key() }

func parsePosition(b []byte) position {
	var k [keySize]byte
	copy(k[:], b)
	return position{binary.BigEndian.Uint64(k[:]), binary.BigEndian.Uint64(k[8:])}
}

func positionOf(it *pebble.Iterator) position { return parsePosition(it.Key()) }

// entry says where a batch is.
type entry struct {
	key     position
	segment uint64
	at      int64 // the offset of its header
	size    int   // of the batch, in 4 bytes
	// final is set if what follows in the segment has been dropped.
	final bool
}

// inline reports whether the value is the batch itself, as version 1 stored them all.
func (e entry) inline() bool { return e.segment == 0 }

func (e entry) value() []byte {
	b := binary.BigEndian.AppendUint64(make([]byte, 1, entrySize), e.segment)
	b = binary.BigEndian.AppendUint64(b, uint64(e.at))
	return appendFlag(binary.BigEndian.AppendUint32(b, uint32(e.size)), e.final)
}

func entryAt(it *pebble.Iterator) entry {
	v := it.Value()
	if len(v) != entrySize || v[0] != 0 {
		return entry{key: positionOf(it), size: len(v)}
	}
	return entry{positionOf(it), binary.BigEndian.Uint64(v[1:]), int64(binary.BigEndian.Uint64(v[9:])), int(binary.BigEndian.Uint32(v[17:])), v[21] != 0}
}

// entryUpTo returns the last entry at or below lsn, or else the zero entry, which is inline.
func entryUpTo(db *pebble.DB, lsn uint64) (e entry, err error) {
	it, err := db.NewIter(nil)
	if err != nil {
		return e, err
	}
	if it.SeekLT(above(lsn)) {
		e = entryAt(it)
	}
	return e, it.Close()
}

func putEntries(db *pebble.DB, entries []entry, sync bool) (err error) {
	w := db.NewBatch()
	defer w.Close()
	for _, e := range entries {
		err = cmp.Or(err, w.Set(e.key.key(), e.value(), nil))
	}
	if err != nil {
		return err
	}
	return w.Commit(&pebble.WriteOptions{Sync: sync})
}

// dropEntries durably removes the entries above lsn, so that they are not found
// again in their segment.
func dropEntries(db *pebble.DB, lsn uint64) error {
	last, err := entryUpTo(db, lsn)
	w := db.NewBatch()
	defer w.Close()
	if last.final = true; err == nil && !last.inline() {
		err = w.Set(last.key.key(), last.value(), nil)
	}
	if err = cmp.Or(err, w.DeleteRange(above(lsn), above(math.MaxUint64), nil)); err != nil {
		return err
	}
	return w.Commit(pebble.Sync)
}
