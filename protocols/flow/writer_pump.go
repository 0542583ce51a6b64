package flow

import (
	"fmt"
	"time"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/protocols/flow/internal/pb"
)

// askFrames is how many frames may go without asking for a receipt. A receipt
// costs as much as a small frame, so one for each would halve the speed of votes.
const askFrames = 64

// writeFrames is the Writer's pump.
func (w *Writer) writeFrames() {
	defer w.workers.Done()
	for {
		w.mu.Lock()
		room, ok := w.awaitWork()
		if !ok {
			w.path.rest(&w.turn)
			w.pumping = false
			w.mu.Unlock()
			return
		}
		grant := 0
		if w.path != nil && w.note == nil && room > 0 {
			want := min(uint64(room), w.queue.waiting())
			w.mu.Unlock()
			grant = w.path.await(&w.turn, int(want), w.done)
			w.mu.Lock()
			if w.err != nil {
				w.mu.Unlock()
				continue
			}
			room = min(room, grant)
		}
		buf := frameBuffers.Get().(*frameBuffer)
		wire, err := w.nextFrame(buf, room, grant)
		if w.path != nil && w.room() == 0 {
			w.path.rest(&w.turn)
		}
		w.mu.Unlock()
		if err == nil {
			_, err = w.stream.Write(wire)
		}
		frameBuffers.Put(buf)
		if err != nil {
			w.fail(err)
		}
	}
}

// awaitWork reports false when the pump should end. The pump stays until its
// last frame has a receipt, which spares a run of votes a new goroutine for each.
func (w *Writer) awaitWork() (room int, ok bool) {
	for w.err == nil {
		ask := w.untimed || w.flushes > 0 && w.unasked.Operations > 0
		if room = w.room(); room > 0 || w.note != nil || ask {
			return room, true
		}
		if w.sender.count == 0 {
			break
		}
		w.kicked.Wait()
	}
	return 0, false
}

// room is how much data the credit and the ledger allow in the next frame, or
// 0 if none can go.
func (w *Writer) room() int {
	if w.queue.count == 0 {
		return 0
	}
	free := w.sender.Available()
	if free.Operations == 0 {
		if w.sender.limits.Operations >= maxLedger {
			return 0
		}
		w.sender.widen()
	}
	room := int(min(free.Bytes, w.credit-w.total, maxData))
	if room < w.queue.needs() {
		return 0
	}
	return room
}

// nextFrame builds a note, data, or a bare request for a receipt.
func (w *Writer) nextFrame(buf *frameBuffer, room, grant int) ([]byte, error) {
	previous := w.sender.Sent()
	if note := w.note; note != nil && grant == 0 {
		w.note = nil
		return buf.seal(flagNote, previous, previous, copy(buf[headroom:], note)), nil
	}
	next := previous
	size := w.queue.take(buf[headroom:headroom+room], &next)
	if size > 0 {
		if err := w.sender.RecordSend(w.sender.Channel(), []Operation{{previous, next, uint64(size)}}); err != nil {
			return nil, err
		}
		w.total += uint64(size)
		w.unasked.Operations++
		w.unasked.Bytes += uint64(size)
		w.changed.Notify()
	}

	ask := w.untimed || w.unasked.Operations >= askFrames || w.flushes > 0 && (size == 0 || w.queue.count == 0)
	if w.path == nil {
		ask = ask || w.unasked.Bytes >= unpacedWindow/4
	} else if size > 0 || w.untimed {
		// A later frame without data is not timed: an earlier receipt could pass for its own.
		if ask = ask || w.queue.count > 0 || w.unasked.Bytes >= uint64(grant); ask {
			w.probes = append(w.probes, w.path.launch(&w.turn, w.total, int(w.unasked.Bytes)))
		}
	}
	var flags byte
	if ask {
		flags, w.unasked, w.untimed = flagAsk, Limits{}, false
	}
	return buf.seal(flags, previous, next, size), nil
}

func (w *Writer) readSignals() {
	var signal pb.Signal
	for {
		err := frame.Read(w.stream, &signal, maxSignal)
		if err == nil {
			err = w.observe(&signal)
		}
		if err == nil && signal.Note != nil {
			err = deliverNote(w.cfg.OnNote, signal.Note)
		}
		if err != nil {
			w.fail(err)
			break
		}
	}
	if w.cfg.OnEnd != nil {
		w.cfg.OnEnd(w.Err())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.path != nil {
		w.path.settle(w.probes, unknownDelay)
		w.cfg.Pacer.leave(w.stream.Conn())
	}
	w.probes = nil
}

func (w *Writer) observe(signal *pb.Signal) error {
	report, err := reportOf(signal, w.cfg.Scope, w.cfg.Verified)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, err := w.sender.Observe(report); err != nil {
		return fmt.Errorf("receipt refused: %w", err)
	}
	w.credit = max(w.credit, signal.Credit)

	covered := 0
	for signal.DelayMicros != nil && covered < len(w.probes) && w.probes[covered].total <= w.sender.Report().ReceivedBytes {
		covered++
	}
	if covered > 0 {
		delay := time.Duration(min(*signal.DelayMicros, uint64(unknownDelay/time.Microsecond))) * time.Microsecond
		w.path.settle(w.probes[:covered], delay)
		w.probes = w.probes[covered:]
	}
	w.changed.Notify()
	if w.queue.count > 0 || w.pumping && w.sender.count == 0 {
		w.kick()
	}
	return nil
}
