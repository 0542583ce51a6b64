package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/internal/wait"
)

const (
	pipelineProtocol = "/bench/pipeline/1"
	// A batch on the wire is its length in this many bytes, and its records.
	batchHeader = 4
)

var barePipeline = logContender{name: "Bare pipeline, TCP", rival: true, start: startPipeline}

// pipeline is the least that a synced log does: each of three hosts appends a batch
// to a plain file, syncs it, and passes it on. Nothing is hashed, signed or indexed.
type pipeline struct {
	writer, leaf *pipelineHop
	batch        []byte
}

type pipelineHop struct {
	file *os.File
	next io.Writer

	mu      sync.Mutex
	records uint64 // that are synced
	changed wait.Change
}

func startPipeline(ctx context.Context, e *env) (chain, error) {
	hops := make([]*pipelineHop, 3)
	for i := range hops {
		file, err := os.Create(filepath.Join(e.dir, fmt.Sprint("hop", i)))
		if err != nil {
			return nil, err
		}
		e.closeLater(file)
		hops[i] = &pipelineHop{file: file, next: io.Discard}
	}
	hosts, err := newHosts(e, tcpTransport, len(hops))
	if err != nil {
		return nil, err
	}
	if err := connectHosts(ctx, hosts, [][2]int{{0, 1}, {1, 2}}); err != nil {
		return nil, err
	}
	// From the leaf up, so that a hop has its next before it receives.
	for i := len(hops) - 1; i > 0; i-- {
		hosts[i].SetStreamHandler(pipelineProtocol, func(s network.Stream) { e.fail(hops[i].receive(s)) })
		s, err := hosts[i-1].NewStream(ctx, hosts[i].ID(), pipelineProtocol)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = s.Reset() })
		hops[i-1].next = s
	}
	return &pipeline{writer: hops[0], leaf: hops[2]}, nil
}

func (h *pipelineHop) receive(r io.Reader) error {
	for batch := make([]byte, batchHeader); ; batch = batch[:batchHeader] {
		if _, err := io.ReadFull(r, batch); err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint32(batch))
		batch = slices.Grow(batch, size)[:batchHeader+size]
		if _, err := io.ReadFull(r, batch[batchHeader:]); err != nil {
			return err
		}
		if err := h.pass(batch); err != nil {
			return err
		}
	}
}

func (h *pipelineHop) pass(batch []byte) error {
	n, err := h.file.Write(batch[batchHeader:])
	if err != nil {
		return err
	}
	if err := h.file.Sync(); err != nil {
		return err
	}
	h.mu.Lock()
	h.records += uint64(n / messageSize)
	h.changed.Notify()
	h.mu.Unlock()
	_, err = h.next.Write(batch)
	return err
}

func (p *pipeline) append(_ context.Context, records [][]byte) error {
	p.batch = binary.BigEndian.AppendUint32(p.batch[:0], uint32(len(records)*messageSize))
	for _, r := range records {
		p.batch = append(p.batch, r...)
	}
	return p.writer.pass(p.batch)
}

func (p *pipeline) stored(ctx context.Context, n uint64) error {
	p.leaf.mu.Lock()
	defer p.leaf.mu.Unlock()
	return p.leaf.changed.Until(ctx, &p.leaf.mu, func() bool { return p.leaf.records >= n })
}

func (p *pipeline) read(ctx context.Context, n uint64) (func() ([]byte, error), func(), error) {
	record := make([]byte, messageSize)
	return func() ([]byte, error) {
		if err := p.stored(ctx, n); err != nil {
			return nil, err
		}
		_, err := p.leaf.file.ReadAt(record, int64(n-1)*messageSize)
		n++
		return record, err
	}, func() {}, nil
}
