package broadcast

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

const maxLaneHello = 256

// lanes is the streams that carry one peering's messages. What they bring goes
// to the inboxes, which outlive them.
type lanes struct {
	writers [tally.Lanes]*flow.Writer
	readers [tally.Lanes]atomic.Pointer[flow.Reader]
	claimed [tally.Lanes]atomic.Bool // the peer has opened this lane
	opened  atomic.Int32             // streams, of both directions
}

// prepare makes the queues, which take messages while their streams open.
func (l *lanes) prepare(cfg Config, onEnd func(error)) {
	for lane, pacer := range [...]*flow.Pacer{Urgent: nil, Bulk: cfg.Pacer} {
		queue := flow.Limits{Operations: cfg.QueueMessages, Bytes: uint64(cfg.QueueBytes)}
		l.writers[lane] = flow.PrepareWriter(flow.WriterConfig{Scope: Lane(lane).String(), Pacer: pacer, Queue: queue, OnEnd: onEnd})
	}
}

func (l *lanes) received() (bytes uint64) {
	for lane := range l.readers {
		if r := l.readers[lane].Load(); r != nil {
			bytes += r.Progress()
		}
	}
	return bytes
}

func (l *lanes) close() {
	for lane, w := range l.writers {
		_ = w.Close()
		if r := l.readers[lane].Load(); r != nil {
			_ = r.Close()
		}
	}
}

func (p *peering) openLane(ctx context.Context, lane Lane) {
	timeout, began := p.remote.s.cfg.Timeout, time.Now()
	err := streams.Call(ctx, p.conn, laneProtocol, timeout, &pb.LaneHello{Peering: p.id, Lane: uint32(lane)}, func(stream *streams.Stream) error {
		defer stream.Detach()
		return p.lanes.writers[lane].Start(stream.Stream)
	})
	if err == nil {
		p.lanes.opened.Add(1)
		return
	}
	if time.Since(began) >= timeout {
		err = fmt.Errorf("%w for %v", errSilent, timeout)
	}
	p.fail(fmt.Errorf("opening the %s lane: %w", lane, err))
}

// acceptLane hands a lane that the peer opened to its peering.
func (s *Service) acceptLane(ctx context.Context, stream *streams.Stream, hello *pb.LaneHello) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	lane, p := Lane(hello.Lane), s.findPeering(stream.Conn(), hello.Peering)
	// A lane may overtake the answer to this node's hello.
	if p == nil || hello.Lane >= tally.Lanes || !p.await(ctx, p.up) || !p.await(ctx, p.after) || p.lanes.claimed[lane].Swap(true) || !p.tasks.Enter() {
		return errors.New("no peering waits for this lane")
	}
	defer p.tasks.Exit()
	inbox := p.remote.sender.lanes[lane].Inbox
	r, err := flow.NewReader(stream.Stream, flow.ReaderConfig{Scope: lane.String(), MaxItem: MaxMessageSize, Inbox: inbox, Tag: p.number, OnEnd: p.fail})
	if err != nil {
		p.fail(err)
		return err
	}
	stream.Detach()
	p.lanes.readers[lane].Store(r)
	p.lanes.opened.Add(1)
	return nil
}
