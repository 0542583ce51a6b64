package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/protocols/flow/internal/pb"
)

const (
	firstLedger = 4
	maxLedger   = 4096
	// unpacedWindow bounds what an unpaced stream can put ahead of a heartbeat.
	unpacedWindow = 1 << 20
)

// WriterConfig describes the sending end of a stream.
type WriterConfig struct {
	// Scope names what the stream carries.
	Scope string
	// Verified is where the reader must start, by the writer's own history.
	Verified Prefix
	// Pacer holds the stream to what its path can carry. With nil, items leave
	// at once, which suits small and urgent ones.
	Pacer *Pacer
	// Weight is the stream's part of a paced connection, against that of other
	// streams with something to send (0: 1).
	Weight int
	// MinFrame keeps paced frames this long while the window holds four. Each costs
	// a write and a receipt, and a connection that is one of many on an uplink seems
	// slower than it is, and so gets shorter frames than its votes need.
	MinFrame int
	// Budget bounds the queue together with all others.
	Budget *Budget
	// Queue bounds the items that wait. An empty queue takes one item of any
	// size, so the zero value holds one at a time.
	Queue Limits
	// Recycle, if set, gets each item's data once the Writer is done with it. It
	// must not block or call the Writer.
	Recycle func([]byte)
	// OnNote gets the reader's notes. It must not block or call Close; its
	// error ends the stream.
	OnNote func([]byte) error
	// OnEnd is told why a started stream ended. It must not call Close.
	OnEnd func(error)
}

// Writer is the sending end of a flow stream. It joins waiting items into one
// frame, splits large ones, and delays none on an idle stream. It is safe for
// concurrent use.
type Writer struct {
	end
	cfg WriterConfig

	queue  queue
	queued Prefix // the position after the last accepted item
	stats  WriterStats
	length uint64 // of all accepted items on the wire

	stopped bool

	sender  Sender // unused until Start has set the stream
	path    *path  // nil when unpaced
	turn    turn
	credit  uint64
	total   uint64 // data bytes sent
	unasked Limits // sent since the last request for a receipt
	probes  []probe
	untimed bool // the path is yet to be timed while it is empty
	flushes int  // Flush calls that wait
}

// WriterStats counts a Writer's items and their data bytes.
type WriterStats struct {
	Queued, Accepted Count
}

// NewWriter is PrepareWriter and Start in one step.
func NewWriter(s network.Stream, cfg WriterConfig) (*Writer, error) {
	w := PrepareWriter(cfg)
	if err := w.Start(s); err != nil {
		return nil, err
	}
	return w, nil
}

// PrepareWriter returns a Writer that queues items until Start gives it a stream.
func PrepareWriter(cfg WriterConfig) *Writer {
	w := &Writer{cfg: cfg, queued: cfg.Verified}
	w.init(w.writeFrames)
	w.queue.recycle = cfg.Recycle
	w.queue.account, w.drop = cfg.Budget.Open(Queues), w.queue.drop
	return w
}

// Start takes over s, once. It waits for the reader's opening report, for as
// long as the deadline of s allows, and then clears that deadline. An error
// ends both the stream and the Writer.
func (w *Writer) Start(s network.Stream) error {
	err := w.start(s)
	if err != nil {
		_ = s.Reset()
		w.fail(err)
	}
	return err
}

func (w *Writer) start(s network.Stream) error {
	w.mu.Lock()
	w.opening = s
	w.mu.Unlock()
	if err := w.Err(); err != nil {
		return err
	}
	var opening pb.Signal
	if err := frame.Read(s, &opening, maxSignal); err != nil {
		return cmp.Or(w.Err(), fmt.Errorf("flow: no opening report: %w", err))
	}
	report, err := reportOf(&opening, w.cfg.Scope, w.cfg.Verified)
	if err != nil {
		return err
	}
	report.Base = report.Received
	limits := Limits{Operations: firstLedger, Bytes: unpacedWindow}
	if w.cfg.Pacer != nil {
		limits.Bytes = maxWindow
	}
	sender, err := Open(report, limits, w.cfg.Verified)
	if err == nil && report.ReceivedBytes != 0 {
		err = ErrReport
	}
	if err != nil {
		return fmt.Errorf("opening report refused: %w", err)
	}
	if err := s.SetDeadline(time.Time{}); err != nil {
		return err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	w.stream, w.sender, w.credit = s, *sender, opening.Credit
	if w.cfg.Pacer != nil {
		w.turn = turn{weight: float64(max(w.cfg.Weight, 1)), minFrame: w.cfg.MinFrame, wake: make(chan struct{}, 1)}
		w.path, w.untimed = w.cfg.Pacer.join(s.Conn()), true
	}
	w.workers.Go(w.readSignals)
	w.kick()
	return nil
}

// TrySend queues data as the next position, for a stream with no history to
// check. It never blocks: a full queue gives ErrCapacity.
func (w *Writer) TrySend(data []byte) error {
	w.mu.Lock()
	var item entry // set field by field, since copying it whole is slow enough to show in a fan-out
	item.Prefix.Seq, item.Data = w.queued.Seq+1, data
	err := w.accept(&item)
	w.mu.Unlock()
	return err
}

// TrySendShared is TrySend for data that other Writers queue too.
func (w *Writer) TrySendShared(shared *Shared) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.accept(&entry{w.following(shared.data), shared})
}

// SendWait is TrySend that waits for room.
func (w *Writer) SendWait(ctx context.Context, data []byte) error {
	return w.whenRoom(ctx, data, func() error { return w.accept(&entry{Item: w.following(data)}) })
}

// Send queues an item, and waits for room if it must.
func (w *Writer) Send(ctx context.Context, item Item) error {
	return w.whenRoom(ctx, item.Data, func() error {
		if !item.Prefix.follows(w.queued) {
			return ErrHistory
		}
		return w.accept(&entry{Item: item})
	})
}

func (w *Writer) following(data []byte) Item { return Item{Prefix{Seq: w.queued.Seq + 1}, data} }

// whenRoom calls accept, under mu, until it finds room in the queue and in the Budget.
func (w *Writer) whenRoom(ctx context.Context, data []byte, accept func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		if err := w.await(ctx, func() bool { return w.stopped || w.fits(data) }); err != nil {
			return err
		}
		if err := accept(); !errors.Is(err, ErrCapacity) {
			return err
		}
		// Any stream may free memory, so its own is not all that this one waits for.
		retry, cancel := context.WithTimeout(ctx, retryDelay)
		before := w.queue.count
		_ = w.await(retry, func() bool { return w.stopped || w.queue.count < before })
		cancel()
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// Flush waits until a receipt covers all that was queued before the call.
func (w *Writer) Flush(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushes++
	defer func() { w.flushes-- }()
	w.kick()
	length := w.length
	return w.await(ctx, func() bool { return length == 0 || w.stream != nil && w.sender.Report().ReceivedBytes >= length })
}

// Sent returns the position up to which items have been handed to the stream.
func (w *Writer) Sent() Prefix {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stream == nil {
		return w.cfg.Verified
	}
	return w.sender.Sent()
}

// Stop makes the Writer refuse further items with ErrClosed, and does no I/O.
// It returns the number of accepted positions that no receipt covers: those
// that may be lost if the stream ends now.
func (w *Writer) Stop() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.changed.Notify()
	if w.stream == nil {
		return w.queued.Seq - w.cfg.Verified.Seq
	}
	return w.queued.Seq - w.sender.Received().Seq
}

// Stats returns the current counts.
func (w *Writer) Stats() WriterStats {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stats.Queued = Count{uint64(w.queue.count), w.queue.bytes}
	return w.stats
}

func (w *Writer) fits(data []byte) bool {
	q, limit := &w.queue, w.cfg.Queue
	return q.count == 0 || q.count < limit.Operations && q.bytes+uint64(len(data)) <= limit.Bytes
}

func (w *Writer) accept(item *entry) error {
	if w.err != nil {
		return w.err
	}
	if w.stopped {
		return ErrClosed
	}
	if !w.fits(item.Data) || !w.queue.afford(item) {
		return ErrCapacity
	}
	w.queue.push(item)
	w.queued = item.Prefix
	w.length += uint64(protowire.SizeBytes(len(item.Data)))
	w.watch(w)
	w.stats.Accepted.Items++
	w.stats.Accepted.Bytes += uint64(len(item.Data))
	// Behind other items, the pump runs or waits for a signal that restarts it.
	if w.queue.count == 1 {
		w.kick()
	}
	return nil
}

// holding is the Writer's part in end.watch: a queue beyond its share must drain.
func (w *Writer) holding() (a *Account, progress uint64) {
	if int(w.queue.bytes) <= w.queue.account.Share() {
		return nil, 0
	}
	return w.queue.account, w.total
}

// await releases mu until ready holds.
func (w *Writer) await(ctx context.Context, ready func() bool) error {
	if err := w.changed.Until(ctx, &w.mu, func() bool { return w.err != nil || ready() }); err != nil || ready() {
		return err
	}
	return w.err
}
