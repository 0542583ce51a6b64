package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/cascade"
)

// bulkSize is a message on the bulk lane, and a batch of a log. Bulk data counts
// when a whole one has arrived, so it is small beside a sample on the slowest link.
const bulkSize = 32 << 10

// load fills the hub's uplink.
type load interface {
	start(ctx context.Context) error
	// delivered is the payload bytes that the takers' applications can read.
	delivered() int
	// finish sends no more than it must, and checks that all of that arrives.
	finish(ctx context.Context) error
}

type loadKind struct {
	name string
	// prepare makes a load that lasts for at least size bytes.
	prepare func(ctx context.Context, e *env, c *cluster, s scenario, size int) (load, error)
}

// laneLoad keeps the bulk lane to each taker backlogged.
type laneLoad struct {
	e       *env
	cluster *cluster
	// backlog is the messages offered to each taker at once. Together they could
	// fill the link's FIFO twice, so only Foggara's own window keeps it short.
	backlog       int64
	takers        []laneTaker
	quit, stopped chan struct{}
}

type laneTaker struct {
	node    int
	sent    int64
	arrived atomic.Int64
}

func newLaneLoad(ctx context.Context, e *env, c *cluster, s scenario, _ int) (load, error) {
	l := &laneLoad{e: e, cluster: c, takers: make([]laneTaker, len(s.takers())), quit: make(chan struct{}), stopped: make(chan struct{})}
	l.backlog = int64(2*s.link().Queue/bulkSize/len(l.takers) + 2)
	for i, node := range s.takers() {
		t := &l.takers[i]
		t.node = node
		err := c.receive(ctx, e, node, func(m broadcast.Received) {
			if want := t.arrived.Add(1) - 1; len(m.Payload) != bulkSize || binary.LittleEndian.Uint64(m.Payload) != uint64(want) {
				e.fail(fmt.Errorf("something else arrived in place of bulk message %d", want))
			}
		}, broadcast.Bulk)
		if err != nil {
			return nil, err
		}
	}
	return l, nil
}

func (l *laneLoad) start(ctx context.Context) error {
	l.e.spawn(func() error {
		defer close(l.stopped)
		payload := make([]byte, bulkSize)
		for {
			for i := range l.takers {
				if err := l.topUp(ctx, &l.takers[i], payload); err != nil {
					return err
				}
			}
			select {
			case <-time.After(voteInterval):
			case <-l.quit:
				return nil
			case <-ctx.Done():
				return nil
			}
		}
	})
	return nil
}

func (l *laneLoad) topUp(ctx context.Context, t *laneTaker, payload []byte) error {
	for ; t.sent-t.arrived.Load() < l.backlog; t.sent++ {
		binary.LittleEndian.PutUint64(payload, uint64(t.sent))
		err := l.cluster.nodes[hub].Broadcaster().SendToValidator(ctx, l.cluster.keys[t.node], broadcast.Message{Lane: broadcast.Bulk, Payload: payload})
		if errors.Is(err, broadcast.ErrQueueFull) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *laneLoad) delivered() (bytes int) {
	for i := range l.takers {
		bytes += int(l.takers[i].arrived.Load()) * bulkSize
	}
	return bytes
}

func (l *laneLoad) finish(ctx context.Context) error {
	close(l.quit)
	<-l.stopped
	sent := 0
	for i := range l.takers {
		sent += int(l.takers[i].sent) * bulkSize
	}
	return await(ctx, "the last bulk message", func() bool { return l.delivered() == sent })
}

// logLoad is followers that catch up, from nothing, with a long log on the hub.
type logLoad struct {
	cluster   *cluster
	takers    []int
	writer    *cascade.Log
	followers []*cascade.Log
}

func newLogLoad(ctx context.Context, _ *env, c *cluster, s scenario, size int) (load, error) {
	writer, err := c.openLog(hub, hub)
	if err != nil {
		return nil, err
	}
	batch := newRecords(bulkSize / messageSize)
	for last := uint64(0); int(last)*messageSize*len(s.takers()) < size; {
		last = numberRecords(batch, last)
		if _, err := writer.Append(ctx, batch...); err != nil {
			return nil, err
		}
	}
	return &logLoad{cluster: c, takers: s.takers(), writer: writer}, nil
}

func (l *logLoad) start(context.Context) error {
	for _, node := range l.takers {
		follower, err := l.cluster.openLog(node, hub)
		if err != nil {
			return err
		}
		l.followers = append(l.followers, follower)
	}
	return nil
}

func (l *logLoad) delivered() (bytes int) {
	for _, f := range l.followers {
		bytes += int(f.Status().Applied) * messageSize
	}
	return bytes
}

func (l *logLoad) finish(ctx context.Context) error {
	want := l.writer.Status()
	for _, f := range l.followers {
		if err := f.Wait(ctx, cascade.Bookmark{Term: want.Term, LSN: want.Applied}); err != nil {
			return err
		}
		if got := f.Status().Digest; got != want.Digest {
			return fmt.Errorf("a follower's digest is %s and the writer's %s", got, want.Digest)
		}
	}
	return nil
}
