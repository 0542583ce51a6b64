package flow

import (
	"encoding/binary"
	"sync"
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

type itemBlock struct {
	items [63]Item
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

	started bool // the first item's length has been taken
	offset  int  // how much of its data has been taken
}

func (q *queue) push(item Item) {
	if q.last == nil || q.tail == len(q.last.items) {
		block := itemBlocks.Get().(*itemBlock)
		if q.last == nil {
			q.first, q.head = block, 0
		} else {
			q.last.next = block
		}
		q.last, q.tail = block, 0
	}
	q.last.items[q.tail] = item
	q.tail++
	q.count++
	q.bytes += uint64(len(item.Data))
}

func (q *queue) pop() {
	block := q.first
	q.bytes -= uint64(len(block.items[q.head].Data))
	block.items[q.head].Data = nil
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
	return n
}
