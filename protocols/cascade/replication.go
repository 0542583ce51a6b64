package cascade

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

const (
	// askAfter is how long an append relies on acks alone, if enough trusted
	// followers are attached, before other nodes are asked.
	askAfter = 200 * time.Millisecond
	firstAsk = 10 * time.Millisecond
)

// ReplicaError is a record that is synced here, but that too few other nodes
// had when the wait ended. It stays in the log, and goes on being replicated.
type ReplicaError struct {
	Log      string
	Bookmark Bookmark
	// Want is the number of replicas asked for, and Holders those that there are, sorted.
	Want    int
	Holders []peer.ID
	// Err is why the wait ended: the context's error, or [ErrClosed].
	Err error
}

func (e *ReplicaError) Error() string {
	who := "no other node is known to have it"
	if len(e.Holders) > 0 {
		who = fmt.Sprint("so do ", e.Holders)
	}
	return fmt.Sprintf("log %q: bookmark %s has %d of %d replicas (%v): this node has it, and %s; only listed writers and trusted peers count",
		e.Log, e.Bookmark, len(e.Holders), e.Want, e.Err, who)
}

// Unwrap returns Err.
func (e *ReplicaError) Unwrap() error { return e.Err }

// AppendReplicated is [Log.Append] and then [Log.WaitReplicas]. If only the wait
// fails, it returns the bookmark with the error.
func (l *Log) AppendReplicated(ctx context.Context, replicas int, payloads ...[]byte) (Bookmark, error) {
	if replicas < 0 {
		return Bookmark{}, errReplicas(l.name)
	}
	b, err := l.Append(ctx, payloads...)
	if err == nil {
		_, err = l.WaitReplicas(ctx, b, replicas)
	}
	return b, err
}

func errReplicas(log string) error {
	return fmt.Errorf("%w: log %q: the number of replicas is negative", ErrInvalid, log)
}

// WaitReplicas returns once so many other nodes have synced the bookmark's record
// and all before it, and returns those that have, sorted. Only listed writers and
// the peers of [Config.Preferred] count. If ctx ends first the error is a
// [*ReplicaError]; the others are those of [Log.Wait].
func (l *Log) WaitReplicas(ctx context.Context, b Bookmark, replicas int) ([]peer.ID, error) {
	if replicas < 0 {
		return nil, errReplicas(l.name)
	}
	r, asking := l.replication, false
	if replicas > 0 && !r.wanted.Swap(true) {
		l.place.notify() // the followers learn that their acks are awaited
	}
	for late := time.After(askAfter); ; {
		h, changed := l.watch()
		reached, err := h.reached(b)
		holders, known, acked := r.holders(h, b.LSN)
		switch {
		case err != nil:
			return nil, err
		case reached && (len(holders) >= replicas || b.LSN == 0):
			return holders, nil
		case l.ended(ctx) != nil:
			r.timeouts.Add(1)
			return holders, &ReplicaError{Log: l.name, Bookmark: b, Want: replicas, Holders: holders, Err: l.ended(ctx)}
		case !asking && (late == nil || known < replicas):
			asking = true
			r.waiting.Add(1)
			defer r.waiting.Add(-1)
			wait.Signal(r.due)
		}
		select {
		case <-acked:
		case <-changed:
		case <-late:
			late = nil
		case <-ctx.Done():
		case <-l.tasks.Context().Done():
		}
	}
}

// replication knows how far the listed writers and the trusted peers have synced
// this node's history: from their acks if it feeds them, and else by asking.
type replication struct {
	log    *replica
	client *client

	wanted   atomic.Bool  // somebody has waited for replicas
	waiting  atomic.Int64 // waits that acks alone may not end
	timeouts atomic.Uint64
	due      chan struct{}

	mu      sync.Mutex
	synced  map[peer.ID]syncedAt
	changed wait.Change
}

type syncedAt struct {
	lsn     uint64
	resyncs uint64 // a resync here ends what was known
	acks    bool   // it is this node's own follower
}

// note takes a peer's word that it has synced h up to an LSN.
func (r *replication) note(h history, id peer.ID, lsn uint64, acks bool) {
	trusted := r.log.prefers(id)
	r.mu.Lock()
	defer r.mu.Unlock()
	// An answer may be older than the last ack.
	if old := r.synced[id]; !trusted {
		delete(r.synced, id)
	} else if acks || lsn > old.lsn || old.resyncs != h.resyncs {
		r.synced[id] = syncedAt{lsn, h.resyncs, acks}
		r.changed.Notify()
	}
}

// holders returns the peers that have an LSN, how many send acks, and a channel
// that closes when there is news.
func (r *replication) holders(h history, lsn uint64) (ids []peer.ID, acking int, _ <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, at := range r.synced {
		if at.resyncs == h.resyncs && at.lsn >= lsn && lsn <= h.applied() {
			ids = append(ids, id)
		}
		if at.acks {
			acking++
		}
	}
	slices.Sort(ids)
	return ids, acking, r.changed.Next()
}

// run asks the trusted peers while a wait needs it. They may follow through a
// relay, or in a shared log append the records themselves.
func (r *replication) run(ctx context.Context) {
	var asking sync.Map // peers with a request under way
	for backoff := (wait.Backoff{}); ctx.Err() == nil; {
		var again <-chan time.Time
		if r.waiting.Load() > 0 {
			for _, info := range r.client.everybody(r.log.prefers) {
				if _, busy := asking.LoadOrStore(info.ID, true); !busy {
					r.log.tasks.Go(func(ctx context.Context) {
						defer asking.Delete(info.ID)
						if !r.ask(ctx, info) {
							wait.Sleep(ctx, tick)
						}
					})
				}
			}
			wait.Sleep(ctx, firstAsk)
			again = time.After(backoff.Next(firstAsk, tick))
		}
		select {
		case <-again:
		case <-r.due:
			backoff.Reset()
		case <-ctx.Done():
		}
	}
}

// ask reports whether the peer has the log.
func (r *replication) ask(ctx context.Context, info peer.AddrInfo) bool {
	h := r.log.view()
	reply, err := r.client.ask(ctx, info, pb.Op_OP_ASK)
	if err != nil || reply.answer == pb.Answer_ANSWER_UNKNOWN_LOG {
		return false
	}
	switch reply.answer {
	case pb.Answer_ANSWER_OK, pb.Answer_ANSWER_FULL, pb.Answer_ANSWER_LOOP: // it has this node's digest at the tip
		r.note(h, info.ID, h.applied(), false)
	case pb.Answer_ANSWER_BEHIND:
		if now := r.log.view(); reply.tip != nil && reply.tip.Last <= now.applied() {
			if own, err := r.log.digestAt(now, reply.tip.Last); err == nil && own == reply.tip.Digest {
				r.note(now, info.ID, reply.tip.Last, false)
			}
		}
	}
	return true
}
