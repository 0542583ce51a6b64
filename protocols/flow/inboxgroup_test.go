package flow

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// feed opens a stream into a new inbox of g, and queues so many items.
func feed(t *testing.T, g *InboxGroup, items int, item []byte) (*Inbox, *Reader) {
	in := g.NewInbox(0, nil)
	writing, reading := plainPipe()
	w, r := open(t, writing, reading, WriterConfig{Queue: Limits{items, 1 << 40}}, ReaderConfig{Inbox: in})
	for range items {
		require.NoError(t, w.TrySend(item))
	}
	return in, r
}

func TestAnyItemReachesAConsumerThatReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(1 << 20)
		unread, read, large := NewInboxGroup(b), NewInboxGroup(b), make([]byte, 500_000)
		for _, size := range []int{100, 5000, 30_000, len(large), len(large)} {
			feed(t, unread, 2000, large[:size])
		}
		time.Sleep(time.Second)
		var inboxes []*Inbox
		for range 8 {
			in, _ := feed(t, read, 3, large)
			inboxes = append(inboxes, in)
		}
		for left, began := 3*len(inboxes), time.Now(); left > 0; time.Sleep(5 * ms) {
			require.Less(t, time.Since(began), time.Second, "%d items are left", left)
			require.LessOrEqual(t, b.Used(Inboxes), b.Size(Inboxes)+2*len(large)+len(inboxes)*minShare)
			for _, in := range inboxes {
				if item, _, waited := in.Take(nil); waited > 0 {
					require.Len(t, item, len(large))
					left--
				}
			}
		}
		require.Empty(t, read.line)
	})
}

func TestASenderThatSitsOnTheOverdraftIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(1 << 20)
		g := NewInboxGroup(b)
		writing, reading := plainPipe()
		first := g.NewInbox(0, nil)
		idle, err := NewReader(reading, ReaderConfig{Inbox: first, MaxItem: 1 << 20})
		require.NoError(t, err)
		defer idle.Close()
		_, err = writing.Write(rawFrame(0, 0x80, 0x80, 0x40)) // announces 1 MiB
		require.NoError(t, err)
		time.Sleep(3 * patience)
		require.NoError(t, idle.Err(), "nobody needs the memory")

		second, r := feed(t, g, 1, make([]byte, 1<<20))
		time.Sleep(patience + time.Second)
		require.ErrorIs(t, idle.Err(), ErrStalled)
		require.NoError(t, r.Close())
		item, _, _ := second.Take(nil)
		require.Len(t, item, 1<<20)
		require.Zero(t, b.Used(Inboxes))
	})
}
