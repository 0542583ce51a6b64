package cascade

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
	"github.com/foggara/foggara/protocols/cascade/internal/snapshot"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	snapshotProtocol protocol.ID = "/foggara/snapshot/1"

	// Bounds on the snapshots that are being sent: to one peer, and to all strangers.
	maxPeerUploads, maxStrangerUploads = 4, 16
	// uploadIdle is how long a peer may ask for nothing.
	uploadIdle = time.Minute
)

// errWhole ends a transfer that has every block.
var errWhole = errors.New("the snapshot is whole")

// transfer is one snapshot on its way in from several peers.
type transfer struct {
	*fetcher
	manifest *snapshot.Manifest
	file     *snapshot.File
	stop     context.CancelCauseFunc
	fetched  atomic.Uint64 // bytes of the state

	mu       sync.Mutex
	plan     *snapshot.Plan
	progress wait.Change
}

func (t *transfer) take(owes []uint64) (block uint64, ok bool, _ <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	block, ok = t.plan.Take(owes)
	return block, ok, t.progress.Next()
}

func (t *transfer) stored(block uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.plan.Stored(block) {
		t.fetched.Add(t.manifest.StateBytes(block))
		t.progress.Notify()
	}
	if t.plan.Finished() {
		t.stop(errWhole)
	}
}

func (t *transfer) abandon(owes []uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.plan.Abandon(owes)
	t.progress.Notify()
}

// pull takes blocks from one peer, until it fails or the transfer ends.
func (t *transfer) pull(ctx context.Context, from peer.ID) error {
	defer t.client.dialer.Keep(from)()
	conn, err := t.client.dial(ctx, peer.AddrInfo{ID: from})
	if err != nil {
		return err
	}
	hello := &pb.SnapshotHello{Log: t.log.genesis[:], Root: t.manifest.Root[:]}
	return streams.Call(ctx, conn, snapshotProtocol, t.log.node.Timeout, hello, func(s *streams.Stream) error {
		var m pb.Reply
		if err := frame.Read(s, &m, maxHello); err != nil || m.Answer != pb.Answer_ANSWER_OK {
			return cmp.Or(err, errNoHolder)
		}
		reader, err := flow.NewReader(s.Stream, flow.ReaderConfig{
			Scope: t.log.name, MaxItem: snapshot.ChunkSize, Buffer: snapshot.Window * snapshot.ChunkSize, Budget: t.log.node.Budget,
		})
		if err != nil {
			return err
		}
		defer reader.Close()
		return t.receive(ctx, reader)
	})
}

func (t *transfer) receive(ctx context.Context, reader *flow.Reader) error {
	var owes []uint64
	defer func() { t.abandon(owes) }()
	var asked uint64
	rule, scratch := stall{timeout: t.log.node.Timeout}, make([]byte, snapshot.ChunkSize)
	for ctx.Err() == nil {
		block, ok, changed := t.take(owes)
		switch {
		case ok && t.file.Has(block, scratch):
			t.stored(block)
			continue
		case ok:
			owes, asked = append(owes, block), asked+1
			reader.Note(encodeNote(&pb.Want{Asked: asked, Blocks: owes}))
			continue
		case len(owes) == 0:
			_ = t.log.await(ctx, changed)
			continue
		}
		// The stall rule counts ticks in which no block came, so this node's own disk blames nobody.
		step, cancel := context.WithTimeout(ctx, tick)
		data, err := reader.Next(step)
		if cancel(); errors.Is(err, context.DeadlineExceeded) {
			if err = rule.tick(progress{applied: asked - uint64(len(owes)), head: math.MaxUint64, bytes: reader.Progress()}); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		t.received.Add(uint64(len(data)))
		if err := t.file.Put(owes[0], data); errors.Is(err, snapshot.ErrBadBlock) {
			return badData(err)
		} else if err != nil {
			t.stop(t.snapshots.errStorage(err))
			return err
		}
		t.stored(owes[0])
		owes = owes[1:]
	}
	return ctx.Err()
}

// upload sends the blocks that a peer asks for, while the snapshot may be served.
func (f *feeder) upload(ctx context.Context, stream *streams.Stream, root []byte) error {
	held := f.snapshots.held()
	i := slices.IndexFunc(held, func(e entry) bool { return bytes.Equal(e.Root[:], root) })
	if i < 0 {
		return frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_UNAVAILABLE})
	}
	file, err := f.snapshots.open(held[i].Manifest)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := frame.Write(stream, &pb.Reply{Answer: pb.Answer_ANSWER_OK}); err != nil {
		return err
	}
	defer dial.For(f.host).Keep(stream.Conn().RemotePeer())()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	idle := time.AfterFunc(uploadIdle, stop)
	defer idle.Stop()
	var want atomic.Pointer[pb.Want]
	due := make(chan struct{}, 1)
	w, err := flow.NewWriter(stream.Stream, flow.WriterConfig{
		Scope: f.log.name, Pacer: f.log.node.Pacer, Budget: f.log.node.Budget, Queue: feedQueue,
		OnNote: func(note []byte) error {
			m := new(pb.Want)
			err := proto.Unmarshal(note, m)
			want.Store(m)
			wait.Signal(due)
			return err
		},
	})
	if err != nil {
		return err
	}
	defer w.Close()
	for sent := uint64(0); ; {
		m := want.Load()
		unsent := m.GetAsked() - sent
		switch h := f.log.view(); {
		case h.fork != nil || !h.admitsSnapshot(file.Manifest):
			return ErrReplaced
		case len(m.GetBlocks()) > snapshot.Window || unsent > uint64(len(m.GetBlocks())):
			return errors.New("the request skips blocks, or asks for too many")
		case unsent == 0:
			select {
			case <-due:
				continue
			case <-w.Done():
				return w.Err()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		block := m.Blocks[uint64(len(m.Blocks))-unsent]
		if block >= file.Blocks() {
			return errors.New("the snapshot has no such block")
		}
		data, err := file.Block(block, nil)
		if err == nil {
			err = w.SendWait(ctx, data)
		}
		if err != nil {
			return err
		}
		sent++
		f.uploaded.Add(uint64(len(data)))
		idle.Reset(uploadIdle)
	}
}
