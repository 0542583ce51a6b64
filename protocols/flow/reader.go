package flow

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/wait"
)

const (
	// receiptDelay is how long a receipt that nobody asked for waits.
	receiptDelay = 500 * time.Millisecond
	// smallFrame is the buffer that a Reader keeps; a vote fits in it.
	smallFrame = 512
)

// ReaderConfig describes the receiving end of a stream.
type ReaderConfig struct {
	// Scope names what the stream carries.
	Scope string
	// Base is the position that this end already has.
	Base Prefix
	// MaxItem is the largest item that the writer may send. It is required.
	MaxItem int
	// Buffer is the size of the Reader's own Inbox (0: DefaultBuffer).
	Buffer int
	// Budget bounds that Inbox together with all others, while the stream lasts.
	Budget *Budget
	// Inbox, if set, takes the place of the Reader's own. Its items are then
	// read with Take, which returns Tag with each, and not with Next.
	Inbox *Inbox
	Tag   uint64
	// OnNote gets the writer's notes. It must not block or call Close; its
	// error ends the stream.
	OnNote func([]byte) error
	// OnEnd is told why the stream ended. It must not call Close.
	OnEnd func(error)
}

// Reader is the receiving end of a flow stream. It reads the stream whether or
// not the application does, since one unread QUIC stream freezes all the others
// of its connection.
type Reader struct {
	end
	cfg   ReaderConfig
	ready chan struct{}

	receiver Receiver
	due      bool // a signal must go now
	askedAt  time.Time
	lazy     *time.Timer // sends the receipt that nobody asked for
	armed    bool
}

// NewReader takes over s, sends the opening report under a new epoch, and
// clears the deadline of s. An error ends the stream.
func NewReader(s network.Stream, cfg ReaderConfig) (*Reader, error) {
	r := &Reader{cfg: cfg}
	r.init(r.writeSignals)
	if cfg.Inbox == nil {
		r.ready = make(chan struct{}, 1)
		group := &InboxGroup{}
		if cfg.Budget != nil {
			group = &cfg.Budget.readers
		}
		r.cfg.Inbox = group.NewInbox(cfg.Buffer, func() { wait.Signal(r.ready) })
	}
	if err := r.open(s); err != nil {
		_ = s.Reset()
		r.closeOwnInbox()
		return nil, err
	}
	return r, nil
}

func (r *Reader) closeOwnInbox() {
	if r.ready != nil {
		r.cfg.Inbox.Close()
	}
}

func (r *Reader) open(s network.Stream) (err error) {
	if r.cfg.MaxItem <= 0 {
		return fmt.Errorf("%w: MaxItem is %d: set it to the size of the largest item", ErrInvalid, r.cfg.MaxItem)
	}
	channel := Channel{Scope: r.cfg.Scope}
	_, _ = rand.Read(channel.Epoch[:]) // never fails
	receiver, err := NewReceiver(channel, r.cfg.Base)
	if err != nil {
		return err
	}
	r.receiver = *receiver
	if err := r.cfg.Inbox.attach(r); err != nil {
		return err
	}
	if err = frame.Write(s, signalOf(r.receiver.Report(), r.cfg.Inbox.grant())); err == nil {
		err = s.SetDeadline(time.Time{})
	}
	if err != nil {
		r.cfg.Inbox.detach()
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream = s
	r.workers.Go(r.readFrames)
	if r.due {
		r.kick()
	}
	return nil
}

// Next waits for an item. Those that arrived before the stream ended come
// before its error.
func (r *Reader) Next(ctx context.Context) ([]byte, error) {
	for {
		err := r.Err()
		if item, ok := r.TryNext(); ok {
			return item, nil
		}
		if err != nil {
			return nil, err
		}
		select {
		case <-r.ready:
		case <-r.done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// TryNext returns an item if one waits.
func (r *Reader) TryNext() ([]byte, bool) {
	item, _, waited := r.cfg.Inbox.Take(nil)
	if waited > 1 {
		wait.Signal(r.ready) // for another caller of Next
	}
	return item, waited > 0
}

// Progress returns the number of bytes that have arrived, which tells a slow
// item from a stalled one.
func (r *Reader) Progress() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.receiver.Report().ReceivedBytes
}

func (r *Reader) readFrames() {
	in := bufio.NewReaderSize(r.stream, smallFrame)
	var err error
	for err == nil {
		err = r.readFrame(in)
	}
	r.fail(err) // first, so that no signal is built from the detached inbox
	r.cfg.Inbox.detach()
	r.closeOwnInbox()
	if r.lazy != nil {
		r.lazy.Stop()
	}
	if r.cfg.OnEnd != nil {
		r.cfg.OnEnd(r.Err())
	}
}

func (r *Reader) readFrame(in *bufio.Reader) error {
	length, err := binary.ReadUvarint(in)
	if err != nil {
		return err
	}
	if length > uint64(maxFrame) {
		return fmt.Errorf("%w: a frame of %d bytes, the limit is %d", ErrProtocol, length, maxFrame)
	}
	if length <= smallFrame {
		body, err := in.Peek(int(length))
		if err != nil {
			return err
		}
		err = r.handle(body)
		_, _ = in.Discard(len(body))
		return err
	}
	buf := frameBuffers.Get().(*frameBuffer)
	defer frameBuffers.Put(buf)
	if _, err := io.ReadFull(in, buf[:length]); err != nil {
		return err
	}
	return r.handle(buf[:length])
}

func (r *Reader) handle(body []byte) error {
	previous := r.receiver.report.Received // only this goroutine changes it
	flags, next, data, err := parseFrame(body, previous)
	if err != nil {
		return err
	}
	if flags&flagNote != 0 {
		return deliverNote(r.cfg.OnNote, data)
	}
	if !next.follows(previous) {
		return fmt.Errorf("frame refused: %w", ErrHistory)
	}
	// No signal is built between the inbox and the receipt. So a receipt covers
	// only bytes that are there, and every item that has been taken.
	r.mu.Lock()
	ready, creditDue, err := r.cfg.Inbox.put(data, r.cfg.Tag, r.cfg.MaxItem)
	if ready {
		defer r.cfg.Inbox.onReady()
	}
	defer r.mu.Unlock()
	if err != nil {
		return err
	}
	if len(data) > 0 || next != previous {
		if err := r.receiver.Record(Operation{previous, next, uint64(len(data))}); err != nil {
			return fmt.Errorf("frame refused: %w", err)
		}
	}
	if flags&flagAsk != 0 {
		r.askedAt = time.Now()
	}
	switch {
	case flags&flagAsk != 0 || creditDue:
		r.due = true
		r.kick()
	case r.lazy == nil:
		r.armed, r.lazy = true, time.AfterFunc(receiptDelay, r.signalNow)
	case !r.armed:
		r.armed = true
		r.lazy.Reset(receiptDelay)
	}
	return nil
}

func (r *Reader) signalNow() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.due = true
	r.kick()
}

// writeSignals is the Reader's pump.
func (r *Reader) writeSignals() {
	defer r.workers.Done()
	for {
		r.mu.Lock()
		if r.err != nil || !r.due && r.note == nil {
			r.pumping = false
			r.mu.Unlock()
			return
		}
		signal := signalOf(r.receiver.Report(), r.cfg.Inbox.grant())
		r.watch(r.cfg.Inbox)
		if !r.askedAt.IsZero() {
			signal.DelayMicros = new(uint64(time.Since(r.askedAt).Microseconds()))
		}
		if r.armed {
			r.lazy.Stop()
		}
		signal.Note = r.note
		r.note, r.due, r.armed, r.askedAt = nil, false, false, time.Time{}
		r.mu.Unlock()
		if err := frame.Write(r.stream, signal); err != nil {
			r.fail(err)
		}
	}
}
