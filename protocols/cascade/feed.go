package cascade

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/flow"
)

// feedQueue bounds the batches that wait for one follower. The log itself is
// the real queue, so a slow follower costs no more than this.
var feedQueue = flow.Limits{Operations: 256, Bytes: 2 << 20}

// feed streams the log to a seated follower, from the batch after start. The
// follower knows the terms of v.
func (l *Log) feed(ctx context.Context, stream network.Stream, session *feeding, v view, start *chain.Seal) error {
	id, at, term := stream.Conn().RemotePeer(), v.prefix(start), v.starts.Term()
	defer l.svc.protect(stream)()
	w, err := flow.NewWriter(stream, flow.WriterConfig{
		Scope: l.name, Verified: at, Pacer: l.svc.cfg.Pacer, Queue: feedQueue,
		OnNote: func(note []byte) error {
			var ack pb.Ack
			if err := proto.Unmarshal(note, &ack); err != nil {
				return err
			}
			return l.acknowledge(id, session, &ack)
		},
	})
	if err != nil {
		return err
	}
	var notes sync.WaitGroup
	defer notes.Wait()
	defer w.Close()
	notes.Go(func() { l.sendReports(w, session) })

	for {
		v, changed := l.watch()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case v.starts.Term() != term:
			term = v.starts.Term()
			err = w.Send(ctx, flow.Item{Prefix: at, Data: chain.JoinSeals(v.starts...)})
		case at.Seq < v.applied():
			at, err = l.forward(ctx, w, id, session, v, at)
		default:
			select {
			case <-changed:
			case <-ctx.Done():
			case <-w.Done():
				err = w.Err()
			}
		}
		if err != nil {
			return err
		}
	}
}

// forward sends some of the batches after at, and returns the new position.
func (l *Log) forward(ctx context.Context, w *flow.Writer, id peer.ID, session *feeding, v view, at flow.Prefix) (flow.Prefix, error) {
	batches, err := l.batches(v, at.Seq, readAhead)
	if errors.Is(err, ErrDamaged) {
		_ = w.Flush(ctx) // the batches before the damage are good
	}
	if err != nil {
		return at, err
	}
	for _, b := range batches {
		at = v.prefix(b.Seal)
		l.mu.Lock() // before the send, since the ack may overtake its return
		session.sent = at.Seq
		l.relay.NoteForwarded(id, at.Seq)
		l.mu.Unlock()
		if err := w.Send(ctx, flow.Item{Prefix: at, Data: b.Raw}); err != nil {
			return at, err
		}
		l.sent.Add(uint64(len(b.Raw)))
	}
	return at, nil
}

// sendReports tells a follower this node's path and tip, which also keeps the
// stream alive, and ends the session if the follower falls silent.
func (l *Log) sendReports(w *flow.Writer, session *feeding) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		l.mu.Lock()
		report, moved, heard := l.reportLocked(), l.moved.wait(), session.heard
		l.mu.Unlock()
		if time.Since(heard) > l.svc.cfg.Timeout {
			session.stop()
			return
		}
		w.Note(encodeNote(report))
		select {
		case <-ticker.C:
		case <-moved:
		case <-w.Done():
			return
		}
	}
}
