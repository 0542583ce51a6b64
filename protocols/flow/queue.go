package flow

import (
	"cmp"
	"encoding/binary"
	"sync"
	"time"
	"unsafe"
)

// Item is one message or batch.
type Item struct {
	// Prefix is the position after this item. It may equal the one before.
	Prefix Prefix
	// Data is shared, not copied, and must not change once it is queued.
	Data []byte
}

// Count is a number of items and their size.
type Count struct {
	Items, Bytes uint64
}

// Add returns the sum of both counts.
func (c Count) Add(other Count) Count {
	return Count{c.Items + other.Items, c.Bytes + other.Bytes}
}

type entry struct {
	Item
	shared *Shared // nil if Data counts in the queue's own Account
}

// entrySize is what an item costs beside its data.
const entrySize = int(unsafe.Sizeof(entry{}))

type itemBlock struct {
	items [56]entry
	next  *itemBlock
}

var itemBlocks = sync.Pool{New: func() any { return new(itemBlock) }}

// queue holds a Writer's items in pooled blocks: an empty one holds no memory,
// and a busy one allocates none.
type queue struct {
	first, last *itemBlock
	head, tail  int
	count       int
	bytes       uint64
	recycle     func([]byte) // may be nil

	account *Account // nil without a Budget
	held    int      // of the account, in steps of minShare so that few items touch it
	shared  int      // the bytes that count elsewhere

	started bool // the first item's length has been taken
	offset  int  // how much of its data has been taken
}

// own is what the queue would hold of its Account with n more bytes.
func (q *queue) own(n int) int {
	return (int(q.bytes) - q.shared + q.count*entrySize + n + minShare - 1) / minShare * minShare
}

// afford finds room in the Budget for e, and sets e.shared if it counts there.
func (q *queue) afford(e *entry) (ok bool) {
	need := q.own(entrySize + len(e.Data))
	if q.account == nil || need <= q.held {
		e.shared = nil
		return true
	}
	q.account.locked(func(p *pool) {
		switch {
		case e.shared != nil && e.shared.enter(p, int(q.bytes), false):
		case q.account.try(need, q.shared):
			ok, q.held, e.shared = true, need, nil
			return
		case q.count > 0:
			return
		default:
			if e.shared = cmp.Or(e.shared, Share(e.Data)); !e.shared.enter(p, 0, true) {
				p.starvedAt = time.Now()
				return
			}
		}
		ok, q.held = true, q.own(entrySize)
		q.shared += len(e.Data)
		q.account.set(q.held)
	})
	return ok
}

// drop empties the queue for good.
func (q *queue) drop() {
	for q.count > 0 {
		q.pop()
	}
	q.account.Close()
}

func (q *queue) push(item *entry) {
	if q.last == nil || q.tail == len(q.last.items) {
		block := itemBlocks.Get().(*itemBlock)
		if q.last == nil {
			q.first, q.head = block, 0
		} else {
			q.last.next = block
		}
		q.last, q.tail = block, 0
	}
	q.last.items[q.tail] = *item
	q.tail++
	q.count++
	q.bytes += uint64(len(item.Data))
}

func (q *queue) pop() {
	block := q.first
	q.bytes -= uint64(len(block.items[q.head].Data))
	if shared := block.items[q.head].shared; shared != nil {
		q.shared -= len(shared.data)
		shared.leave(q.account.pool)
	}
	if q.recycle != nil {
		q.recycle(block.items[q.head].Data)
	}
	block.items[q.head] = entry{}
	q.head++
	q.count--
	q.started, q.offset = false, 0
	if q.count == 0 || q.head == len(block.items) {
		q.first, q.head, block.next = block.next, 0, nil
		itemBlocks.Put(block)
		if q.count == 0 {
			q.last = nil
		}
	}
}

// waiting is a lower bound on the bytes that take can still produce.
func (q *queue) waiting() uint64 {
	return q.bytes + uint64(q.count) - uint64(q.offset)
}

// needs is the least room in which take makes progress: a length is never split.
func (q *queue) needs() int {
	if q.started {
		return 1
	}
	var length [binary.MaxVarintLen64]byte
	return binary.PutUvarint(length[:], uint64(len(q.first.items[q.head].Data)))
}

// take fills buf with items, the last perhaps in part, and moves position past
// each one that it finishes.
func (q *queue) take(buf []byte, position *Prefix) (n int) {
	for q.count > 0 {
		item := &q.first.items[q.head]
		if !q.started {
			if room := len(buf) - n; room < binary.MaxVarintLen64 && room < q.needs() {
				break
			}
			n += binary.PutUvarint(buf[n:], uint64(len(item.Data)))
			q.started = true
		}
		copied := copy(buf[n:], item.Data[q.offset:])
		n += copied
		if q.offset += copied; q.offset < len(item.Data) {
			break
		}
		*position = item.Prefix
		q.pop()
	}
	// The first step is kept, so that a vote takes no lock that other queues share.
	if own := max(q.own(0), minShare); own < q.held {
		q.held = own
		q.account.hold(own)
	}
	return n
}
