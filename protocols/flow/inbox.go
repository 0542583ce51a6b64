package flow

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"sync"
	"time"
)

// DefaultBuffer is the size of an Inbox when none is given.
const DefaultBuffer = 8 << 20

// minBuffer leaves room for any item's length.
const minBuffer = 64

// Inbox holds the items that have arrived and that the application has not
// taken. It can outlive a Reader and serve the next one, so a sender that
// reconnects keeps its order and gains no more room. It holds at most its
// size, or one item if that is larger. It is safe for concurrent use.
type Inbox struct {
	size    int
	onReady func()

	mu     sync.Mutex
	bytes  byteQueue // items as on the wire, each behind its length
	runs   []run     // the whole items among them
	oneRun [1]run    // all the memory that runs usually needs
	stats  InboxStats
	reader *Reader // the one that fills it now, or nil

	// The item at the end, while it is not whole.
	partial, missing int
	length           int

	arrived, granted uint64 // of the current reader
	wanted           uint64 // what granted would be without a Budget
	freed            int    // bytes taken since
	window           int    // the most credit for items that have not begun
	wantCredit       bool   // it has been told, and has not yet sent the credit

	group     *InboxGroup
	account   *Account    // nil without a Budget
	inLine    bool        // for the group's turn to overdraw
	overdrawn bool        // it has the turn, until its first item is taken
	retry     *time.Timer // guarded by the group's lock
}

// run is consecutive items that came through one Reader.
type run struct {
	tag   uint64
	items int
}

// InboxStats counts an Inbox's whole items and their data bytes.
type InboxStats struct {
	Waiting, Arrived Count
}

// NewInbox returns an Inbox of size bytes (0: DefaultBuffer), allocated as
// used. onReady is called, with no lock held, whenever an item arrives in an
// Inbox that had none. It must not block.
func NewInbox(size int, onReady func()) *Inbox {
	if size <= 0 {
		size = DefaultBuffer
	}
	in := &Inbox{size: max(size, minBuffer), onReady: onReady}
	in.runs = in.oneRun[:0]
	return in
}

// Oldest returns the Tag of the item that Take would return, if there is one.
func (in *Inbox) Oldest() (tag uint64, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.runs) == 0 {
		return 0, false
	}
	return in.runs[0].tag, true
}

// Take removes the oldest item and frees its credit. The item is copied to the
// start of buf if it fits there, and else to new memory. Take also returns the
// Tag of the Reader that brought it, and how many items waited before the call:
// with 0, nothing was taken.
func (in *Inbox) Take(buf []byte) (item []byte, tag uint64, waited int) {
	in.mu.Lock()
	if waited = int(in.stats.Waiting.Items); waited == 0 {
		in.mu.Unlock()
		return nil, 0, 0
	}
	item = in.bytes.takeItem(buf)
	in.freed += len(item) + 1
	in.stats.Waiting.Items--
	in.stats.Waiting.Bytes -= uint64(len(item))
	tag = in.runs[0].tag
	if in.runs[0].items--; in.runs[0].items == 0 {
		in.runs = in.runs[:copy(in.runs, in.runs[1:])]
	}
	// Otherwise the next grant gives the memory back.
	if in.overdrawn || in.reader == nil {
		in.leaveLine()
		in.account.hold(in.bytes.len + int(in.granted-in.arrived))
	}
	reader, tell := in.reader, in.creditDue()
	in.mu.Unlock()
	if tell {
		reader.signalNow()
	}
	return item, tag, waited
}

// Stats returns the current counts.
func (in *Inbox) Stats() InboxStats {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.stats
}

// credit is the total that the current sender may reach. With no whole item to
// take, it covers the rest of the current one, however large.
func (in *Inbox) credit() uint64 {
	room := min(max(in.size-in.bytes.len, 0), in.window+in.missing)
	if in.stats.Waiting.Items == 0 {
		room = max(room, in.missing)
	}
	return max(in.granted, in.arrived+uint64(room))
}

// creditDue reports, once, that the credit has grown enough to be worth a
// signal of its own, or that the sender cannot go on without it.
func (in *Inbox) creditDue() bool {
	if in.reader == nil || in.wantCredit {
		return false
	}
	needed := in.arrived + uint64(cmp.Or(in.missing, binary.MaxVarintLen64))
	stuck := in.stats.Waiting.Items == 0 && in.granted < needed
	in.wantCredit = stuck || in.credit() >= in.wanted+uint64(in.window/4) || in.freed >= in.window/4 && in.account != nil
	return in.wantCredit
}

func (in *Inbox) grant() uint64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	// Credit cannot be taken back, so an idle sender must not have a whole share.
	in.window = min(in.size, in.account.Share()/2)
	in.wanted, in.freed, in.wantCredit = in.credit(), 0, false
	if in.account == nil {
		in.granted = in.wanted
	} else {
		in.granted = in.afford(in.wanted)
	}
	return in.granted
}

func (in *Inbox) attach(r *Reader) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.reader != nil {
		return fmt.Errorf("%w: the inbox has a reader", ErrInvalid)
	}
	in.reader, in.arrived, in.granted, in.wantCredit = r, 0, 0, false
	return nil
}

// detach drops the item that the reader did not finish.
func (in *Inbox) detach() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.bytes.truncate(in.bytes.len - in.partial)
	in.reader, in.partial, in.missing, in.granted = nil, 0, 0, in.arrived
	if !in.overdrawn || in.stats.Waiting.Items == 0 {
		in.leaveLine()
	}
	in.account.hold(in.bytes.len)
}

// put adds a frame's data. It reports whether onReady, and whether a credit, is due.
func (in *Inbox) put(data []byte, tag uint64, maxItem int) (ready, tell bool, err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	wasEmpty := in.stats.Waiting.Items == 0
	err = in.scan(data, tag, maxItem)
	return wasEmpty && in.stats.Waiting.Items > 0 && in.onReady != nil, in.creditDue(), err
}

func (in *Inbox) scan(data []byte, tag uint64, maxItem int) error {
	if uint64(len(data)) > in.granted-in.arrived {
		return fmt.Errorf("%w: the sender exceeded its credit", ErrProtocol)
	}
	var whole Count
	partial, missing, length := in.partial, in.missing, in.length
	for rest := data; len(rest) > 0; {
		if partial == 0 {
			announced, n := binary.Uvarint(rest)
			if n <= 0 {
				return fmt.Errorf("%w: bad item length", ErrProtocol)
			}
			if announced > uint64(maxItem) {
				return fmt.Errorf("%w: an item of %d bytes, the limit is %d", ErrProtocol, announced, maxItem)
			}
			partial, missing, length, rest = n, int(announced), int(announced), rest[n:]
		}
		n := min(missing, len(rest))
		partial, missing, rest = partial+n, missing-n, rest[n:]
		if missing == 0 {
			partial = 0
			whole.Items++
			whole.Bytes += uint64(length)
		}
	}
	in.partial, in.missing, in.length = partial, missing, length
	in.arrived += uint64(len(data))
	in.bytes.append(data)
	if whole.Items == 0 {
		return nil
	}
	in.stats.Waiting = in.stats.Waiting.Add(whole)
	in.stats.Arrived = in.stats.Arrived.Add(whole)
	if len(in.runs) == 0 || in.runs[len(in.runs)-1].tag != tag {
		in.runs = append(in.runs, run{tag: tag})
	}
	in.runs[len(in.runs)-1].items += int(whole.Items)
	return nil
}
