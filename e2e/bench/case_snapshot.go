package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/shaper"
	"github.com/foggara/foggara/protocols/cascade"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	speedColumn     = "MiB/s"
	extraHeapColumn = "Extra heap, MiB"

	snapshotRow, bareFileRow = "Foggara, loopback", "Bare stream to disk, loopback"
	onePeerRow, threePeerRow = "Foggara, one slow peer", "Foggara, three slow peers"
	slowUplink               = 100_000_000 // bit/s
)

// snapshotSizes returns the bytes to fetch on loopback and from slow peers.
func (p plan) snapshotSizes() (loopback, slow int64) {
	if p.Quick {
		return 2 << 20, 1 << 20
	}
	return 1 << 30, 96 << 20
}

var snapshotCase = benchCase{
	name: "snapshot", title: "Fetching a snapshot", block: engineBlock,
	about: func(p plan) string {
		loopback, slow := p.snapshotSizes()
		return fmt.Sprintf("A node fetches %d MiB over TCP and syncs it, or %d MiB from peers with %d Mbit/s uplinks. The heap is that of both ends.",
			loopback>>20, slow>>20, slowUplink/1_000_000)
	},
	trials: func(p plan) []trial {
		loopback, slow := p.snapshotSizes()
		return []trial{
			{row: snapshotRow, once: true, run: fetchSnapshot(loopback, 1, false)},
			{row: bareFileRow, once: true, rival: true, run: copyFile(loopback)},
			{row: onePeerRow, once: true, run: fetchSnapshot(slow, 1, true)},
			{row: threePeerRow, once: true, run: fetchSnapshot(slow, 3, true)},
		}
	},
	targets: func(_ plan, median lookup) []verdict {
		return []verdict{
			atLeast("Snapshot: Foggara / bare stream to disk", median(snapshotRow, speedColumn)/median(bareFileRow, speedColumn), 0.6),
			atMost("Snapshot: extra heap, MiB", median(snapshotRow, extraHeapColumn), 100),
			atLeast("Snapshot: three peers / one", median(threePeerRow, speedColumn)/median(onePeerRow, speedColumn), 2.4),
		}
	},
}

func randomState(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

// sampleCopy records the speed of copy, and how far the heap rises meanwhile,
// garbage included. What copy returns runs after the clock has stopped.
func sampleCopy(e *env, size int64, copy func() (after func() error, err error)) error {
	heap := func() uint64 {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	return e.sample(func() error {
		runtime.GC()
		before, began := heap(), time.Now()
		var after func() error
		done := make(chan error, 1)
		go func() {
			var err error
			after, err = copy()
			done <- err
		}()
		for peak := before; ; peak = max(peak, heap()) {
			select {
			case <-time.After(10 * time.Millisecond):
			case err := <-done:
				if err != nil {
					return err
				}
				e.record(speedColumn, float64(size)/(1<<20)/time.Since(began).Seconds())
				e.record(extraHeapColumn, float64(peak-before)/(1<<20))
				return after()
			}
		}
	})
}

// fetchSnapshot has the writers of a shared log publish one state, and a node
// that keeps no snapshot fetch it again and again.
func fetchSnapshot(size int64, holders int, slow bool) func(context.Context, *env) error {
	return func(ctx context.Context, e *env) error {
		hosts, err := newHosts(e, tcpTransport, 1+holders)
		if err != nil {
			return err
		}
		cfg := cascade.LogConfig{Name: "state", Shared: true}
		for _, h := range hosts[1:] {
			cfg.Writers = append(cfg.Writers, h.ID())
		}
		var fetcher *cascade.Log
		for i := len(hosts) - 1; i >= 0; i-- {
			s, err := cascade.New(hosts[i], nil, cascade.Config{
				Network: "bench", Dir: e.home(i), Pacer: flow.NewPacer(), Budget: flow.NewBudget(0), NoSnapshots: i == 0,
			})
			if err != nil {
				return err
			}
			e.closeLater(s)
			if fetcher, err = s.Open(cfg); err == nil && i > 0 {
				err = publish(ctx, e, fetcher, size, hosts[0], hosts[i], slow)
			}
			if err != nil {
				return err
			}
		}
		return sampleCopy(e, size, func() (func() error, error) {
			state, err := fetcher.OpenSnapshot(ctx)
			return func() error {
				n, err := io.Copy(io.Discard, state) // which checks it
				if err == nil && n != size {
					err = fmt.Errorf("the snapshot has %d bytes, and not %d", n, size)
				}
				return errors.Join(err, state.Close())
			}, err
		})
	}
}

// publish puts a snapshot on a holder, and connects the fetcher to it.
func publish(ctx context.Context, e *env, log *cascade.Log, size int64, fetcher, holder host.Host, slow bool) error {
	_, err := log.AppendAt(ctx, 1, cascade.Record{})
	if err == nil {
		_, err = log.PutSnapshot(ctx, 1, randomState(size))
	}
	addr := holder.Addrs()[0]
	if err == nil && slow {
		link := shaper.Config{Rate: slowUplink, Delay: 10 * time.Millisecond, Queue: slowUplink / 8 / 10}
		up, down := shaper.NewLink(link), shaper.NewLink(link)
		e.cleanupLast(up.Close)
		e.cleanupLast(down.Close)
		addr, err = startProxy(e, addr, shaper.Path{Forward: down, Back: up})
	}
	if err != nil {
		return err
	}
	return fetcher.Connect(ctx, peer.AddrInfo{ID: holder.ID(), Addrs: []multiaddr.Multiaddr{addr}})
}

// copyFile sends a file over one libp2p stream, to another that is then synced.
func copyFile(size int64) func(context.Context, *env) error {
	// Hiding a file's own methods makes io use the buffer.
	pump := func(to io.Writer, from io.Reader) error {
		n, err := io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, 256<<10))
		if err == nil && n != size {
			err = io.ErrUnexpectedEOF
		}
		return err
	}
	save := func(path string, from io.Reader) error {
		f, err := os.Create(path)
		if err != nil {
			return err
		}
		return errors.Join(pump(f, from), f.Sync(), f.Close())
	}
	return func(ctx context.Context, e *env) error {
		source, copied := filepath.Join(e.dir, "source"), filepath.Join(e.dir, "copy")
		hosts, err := newHosts(e, tcpTransport, 2)
		if err != nil {
			return err
		}
		hosts[1].SetStreamHandler(bareProtocol, func(s network.Stream) {
			f, err := os.Open(source)
			if err == nil {
				err = errors.Join(pump(s, f), f.Close())
			}
			if _ = s.Close(); err != nil {
				e.fail(err)
			}
		})
		if err := errors.Join(save(source, randomState(size)), connectHosts(ctx, hosts, [][2]int{{0, 1}})); err != nil {
			return err
		}
		return sampleCopy(e, size, func() (func() error, error) {
			s, err := hosts[0].NewStream(ctx, hosts[1].ID(), bareProtocol)
			if err != nil {
				return nil, err
			}
			return func() error { return errors.Join(s.Close(), os.Remove(copied)) }, save(copied, s)
		})
	}
}
