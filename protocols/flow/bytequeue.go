package flow

import (
	"encoding/binary"
	"sync"
)

const byteBlockSize = 16<<10 - 16

type byteBlock struct {
	next *byteBlock
	data [byteBlockSize]byte
}

var byteBlocks = sync.Pool{New: func() any { return new(byteBlock) }}

// byteQueue holds bytes in pooled blocks. Its memory follows its length, so a
// flood of tiny items costs no more than the credit that it used.
type byteQueue struct {
	first, last *byteBlock
	head, tail  int
	len         int
}

func (q *byteQueue) append(data []byte) {
	q.len += len(data)
	for len(data) > 0 {
		if q.last == nil || q.tail == byteBlockSize {
			block := byteBlocks.Get().(*byteBlock)
			if q.last == nil {
				q.first, q.head = block, 0
			} else {
				q.last.next = block
			}
			q.last, q.tail = block, 0
		}
		n := copy(q.last.data[q.tail:], data)
		q.tail += n
		data = data[n:]
	}
}

// front returns up to n bytes that lie together at the front.
func (q *byteQueue) front(n int) []byte {
	return q.first.data[q.head:min(q.head+n, q.head+q.len, byteBlockSize)]
}

// skip drops n bytes that front returned.
func (q *byteQueue) skip(n int) {
	q.head += n
	q.len -= n
	if q.len == 0 || q.head == byteBlockSize {
		block := q.first
		q.first, q.head, block.next = block.next, 0, nil
		byteBlocks.Put(block)
		if q.len == 0 {
			q.last = nil
		}
	}
}

// ReadByte lets binary.ReadUvarint read a length that spans two blocks.
func (q *byteQueue) ReadByte() (byte, error) {
	b := q.first.data[q.head]
	q.skip(1)
	return b, nil
}

// takeItem removes the first item, which must be whole, and returns a copy:
// in buf if it fits, else in new memory.
func (q *byteQueue) takeItem(buf []byte) []byte {
	front := q.front(q.len)
	length, n := binary.Uvarint(front)
	if n > 0 && int(length) <= len(front)-n {
		data := front[n : n+int(length)]
		defer q.skip(n + len(data))
		if buf == nil || len(data) > len(buf) {
			item := make([]byte, len(data)) // with the copy beside it, this is not zeroed first
			copy(item, data)
			return item
		}
		return buf[:copy(buf, data):len(data)]
	}
	length, _ = binary.ReadUvarint(q)
	item := carve(buf, int(length))
	for have := 0; have < len(item); {
		n := copy(item[have:], q.front(len(item)-have))
		q.skip(n)
		have += n
	}
	return item
}

func carve(buf []byte, size int) []byte {
	if buf == nil || size > len(buf) {
		return make([]byte, size)
	}
	return buf[:size:size]
}

// truncate keeps the first n bytes.
func (q *byteQueue) truncate(n int) {
	if n == 0 {
		*q = byteQueue{}
		return
	}
	q.len, q.last, q.tail = n, q.first, q.head+n
	for q.tail > byteBlockSize {
		q.last, q.tail = q.last.next, q.tail-byteBlockSize
	}
	q.last.next = nil
}
