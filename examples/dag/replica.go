package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/protocols/heads"
)

const (
	// fetchProtocol is the example's own: a hash goes one way, and its block comes back.
	fetchProtocol = "/example/dag/fetch/1"
	fetchTimeout  = 10 * time.Second
	retryPause    = time.Second
	maxBlockSize  = 64 << 10
	maxMissing    = 1 << 12 // blocks fetched for one head before any is stored
)

type hash = [sha256.Size]byte

// A block is a count of parents, their hashes, and a payload. Its name is its hash.
type block []byte

func newBlock(parents []hash, payload string) block {
	b := binary.BigEndian.AppendUint16(nil, uint16(len(parents)))
	for _, parent := range parents {
		b = append(b, parent[:]...)
	}
	return append(b, payload...)
}

func (b block) parents() ([]hash, error) {
	if len(b) < 2 || len(b) < 2+int(binary.BigEndian.Uint16(b))*sha256.Size {
		return nil, errors.New("truncated block")
	}
	parents := make([]hash, binary.BigEndian.Uint16(b))
	for i := range parents {
		parents[i] = hash(b[2+i*sha256.Size:])
	}
	return parents, nil
}

// replica holds a Merkle DAG. It stores a block only with all its ancestors,
// so whoever announces a head can serve everything below it.
type replica struct {
	host  host.Host
	topic *heads.Topic

	mu      sync.Mutex
	blocks  map[hash]block
	covered map[hash]bool // blocks that have a child
}

func newReplica(h host.Host, gossip *heads.Service) (*replica, error) {
	topic, err := gossip.Join("dag", heads.WithValidator(func(a heads.Announcement) error {
		if slices.ContainsFunc(a.Heads, func(head []byte) bool { return len(head) != sha256.Size }) {
			return errors.New("a head must be a SHA-256 hash")
		}
		return nil
	}))
	if err != nil {
		return nil, err
	}
	r := &replica{host: h, topic: topic, blocks: map[hash]block{}, covered: map[hash]bool{}}
	h.SetStreamHandler(fetchProtocol, r.serve)
	return r, nil
}

// state returns the number of blocks, and those that have no child.
func (r *replica) state() (size int, tips []hash) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.blocks), r.tips()
}

func (r *replica) tips() []hash {
	tips := slices.DeleteFunc(slices.Collect(maps.Keys(r.blocks)), func(h hash) bool { return r.covered[h] })
	slices.SortFunc(tips, func(a, b hash) int { return bytes.Compare(a[:], b[:]) })
	return tips
}

// write adds a block on top of all current heads.
func (r *replica) write(payload string) error {
	_, tips := r.state()
	b := newBlock(tips, payload)
	return r.store(map[hash]block{sha256.Sum256(b): b})
}

// store adds blocks and announces the new heads.
func (r *replica) store(blocks map[hash]block) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, b := range blocks {
		parents, err := b.parents()
		if err != nil {
			return err
		}
		r.blocks[name] = b
		for _, parent := range parents {
			r.covered[parent] = true
		}
	}
	var announced [][]byte
	for _, tip := range r.tips() {
		announced = append(announced, tip[:])
	}
	return r.topic.Announce(announced[:min(len(announced), heads.MaxHeads)]...)
}

func (r *replica) get(name hash) block {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.blocks[name]
}

// follow fetches what others announce, until ctx ends.
func (r *replica) follow(ctx context.Context) {
	watcher := r.topic.Watch()
	defer watcher.Close()
	for ctx.Err() == nil {
		for _, a := range r.topic.Latest() {
			for _, head := range a.Heads {
				r.catchUp(ctx, hash(head))
			}
		}
		// Look again at the next announcement, or soon, in case a holder was out of reach.
		pause, cancel := context.WithTimeout(ctx, retryPause)
		_, err := watcher.Next(pause)
		cancel()
		if errors.Is(err, heads.ErrClosed) {
			return
		}
	}
}

// catchUp tries the holders of head until one delivers.
func (r *replica) catchUp(ctx context.Context, head hash) {
	holders := r.topic.Holders(head[:])
	for _, i := range rand.Perm(len(holders)) {
		if r.get(head) != nil || r.pull(ctx, holders[i], head) == nil {
			return
		}
	}
}

// pull fetches head and the ancestors that this replica lacks.
func (r *replica) pull(ctx context.Context, from peer.ID, head hash) error {
	fetched := map[hash]block{}
	for queue := []hash{head}; len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if fetched[name] != nil || r.get(name) != nil {
			continue
		}
		if len(fetched) == maxMissing {
			return fmt.Errorf("more than %d blocks behind", maxMissing)
		}
		b, err := r.fetch(ctx, from, name)
		if err != nil {
			return err
		}
		parents, err := b.parents()
		if err != nil {
			return err
		}
		fetched[name], queue = b, append(queue, parents...)
	}
	return r.store(fetched)
}

func (r *replica) fetch(ctx context.Context, from peer.ID, name hash) (block, error) {
	s, err := r.host.NewStream(ctx, from, fetchProtocol)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	_ = s.SetDeadline(time.Now().Add(fetchTimeout))
	if _, err := s.Write(name[:]); err != nil {
		return nil, err
	}
	b, err := io.ReadAll(io.LimitReader(s, maxBlockSize))
	if err != nil {
		return nil, err
	}
	// A head is only a claim. The hash is what makes the block trustworthy.
	if sha256.Sum256(b) != name {
		return nil, fmt.Errorf("%s does not have block %x", from, name)
	}
	return b, nil
}

func (r *replica) serve(s network.Stream) {
	defer s.Close()
	_ = s.SetDeadline(time.Now().Add(fetchTimeout))
	var name hash
	if _, err := io.ReadFull(s, name[:]); err == nil {
		_, _ = s.Write(r.get(name))
	}
}
