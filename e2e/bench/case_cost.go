package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/foggara/foggara/protocols/broadcast"
)

const (
	heapColumn  = "Heap, KiB"
	stackColumn = "Stacks, KiB"
	totalColumn = "Total, KiB"
)

func connectionRow(t transport) string { return "Bare connection, " + t.name }

var memoryCase = benchCase{
	name: "memory", title: "An idle peering",
	about: func(p plan) string {
		return fmt.Sprintf("What one pair costs at both ends together, in a full mesh of %d. Foggara's rows include the connection.", p.voters)
	},
	trials: func(plan) (trials []trial) {
		for _, t := range transports {
			trials = append(trials,
				trial{row: foggara(t).name, run: t.measurePeerings},
				trial{row: connectionRow(t), rival: true, run: t.measureConnections})
		}
		return trials
	},
	targets: func(_ plan, median lookup) (targets []verdict) {
		for _, t := range transports {
			above := median(foggara(t).name, totalColumn) - median(connectionRow(t), totalColumn)
			targets = append(targets, atMost("Idle peering, "+t.name+": KiB above the bare connection", above, 80))
		}
		return targets
	},
}

func (t transport) measureConnections(ctx context.Context, e *env) error {
	hosts, err := newHosts(e, t, e.voters)
	if err != nil {
		return err
	}
	return recordGrowth(ctx, e, func() error { return connectHosts(ctx, hosts, allToAll(e.voters).edges()) })
}

// measurePeerings sends a message over every lane first, so that buffers made on first use count.
func (t transport) measurePeerings(ctx context.Context, e *env) error {
	c, err := newCluster(ctx, e, t, allToAll(e.voters), nil)
	if err != nil {
		return err
	}
	var arrived atomic.Int64
	if _, err := c.carry(ctx, e, func(int, []byte) { arrived.Add(1) }); err != nil {
		return err
	}
	return recordGrowth(ctx, e, func() error {
		if err := c.connect(ctx); err != nil {
			return err
		}
		for i := range c.nodes {
			for _, lane := range []broadcast.Lane{broadcast.Urgent, broadcast.Bulk} {
				msg := broadcast.Message{Lane: lane, Payload: make([]byte, messageSize)}
				if err := c.broadcast(ctx, i, msg, slices.Delete(slices.Clone(c.keys), i, i+1)); err != nil {
					return err
				}
			}
		}
		for _, n := range c.nodes {
			single := func() bool { return len(n.Host().Network().Conns()) == e.voters-1 }
			if err := await(ctx, "the spare connections of crossed dials to close", single); err != nil {
				return err
			}
		}
		return await(ctx, "the messages", func() bool { return int(arrived.Load()) == 2*e.voters*(e.voters-1) })
	})
}

// recordGrowth records the live memory that connect adds, for each pair of nodes.
func recordGrowth(ctx context.Context, e *env, connect func() error) error {
	settled := func(wait time.Duration) (m runtime.MemStats, err error) {
		err = sleep(ctx, wait)
		// Pools empty in two collections, and each one halves an oversized stack.
		for range 4 {
			runtime.GC()
		}
		runtime.ReadMemStats(&m)
		return m, err
	}
	before, err := settled(e.Duration / 4)
	if err != nil {
		return err
	}
	if err := connect(); err != nil {
		return err
	}
	after, err := settled(e.Duration)
	perPair := func(from, to uint64) float64 {
		return (float64(to) - float64(from)) / 1024 / float64(len(allToAll(e.voters).edges()))
	}
	heap, stacks := perPair(before.HeapAlloc, after.HeapAlloc), perPair(before.StackInuse, after.StackInuse)
	e.record(heapColumn, heap)
	e.record(stackColumn, stacks)
	e.record(totalColumn, heap+stacks)
	return err
}

const (
	allocBursts    = 15
	allocBurstSize = 20
)

func allocsColumn(targets int) string { return fmt.Sprintf("To %d", targets) }
func (p plan) targetCounts() []int    { return slices.Compact([]int{1, max(p.fanout/10, 1), p.fanout}) }

var allocsCase = benchCase{
	name: "allocs", title: "A broadcast call",
	about: func(plan) string { return "Heap allocations in one call, by the number of targets." },
	trials: func(plan) []trial {
		return []trial{{row: "Foggara", once: true, run: measureAllocs}}
	},
	targets: func(p plan, median lookup) []verdict {
		growth := median("Foggara", allocsColumn(p.fanout)) - median("Foggara", allocsColumn(1))
		// Less than one allocation a call is a buffer that is refilled now and then.
		return []verdict{atMost(fmt.Sprintf("Broadcast call: allocations to %d less those to 1", p.fanout), growth, 0.5)}
	},
}

// measureAllocs counts over short bursts on one processor. The caller never
// yields within one, so the writers' and receivers' allocations stay out.
func measureAllocs(ctx context.Context, e *env) error {
	c, err := startCluster(ctx, e, tcpTransport, star(e.fanout), nil)
	if err != nil {
		return err
	}
	var missing atomic.Int64
	if _, err := c.carry(ctx, e, func(int, []byte) { missing.Add(-1) }); err != nil {
		return err
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	msg := broadcast.Message{Payload: make([]byte, messageSize)}
	return e.sample(func() error {
		for _, n := range e.targetCounts() {
			var counts []float64
			for range allocBursts {
				missing.Add(int64(n * allocBurstSize))
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				for range allocBurstSize {
					if err := c.broadcast(ctx, 0, msg, c.keys[1:1+n]); err != nil {
						return err
					}
				}
				runtime.ReadMemStats(&after)
				counts = append(counts, float64(after.Mallocs-before.Mallocs)/allocBurstSize)
				if err := await(ctx, "the messages", func() bool { return missing.Load() == 0 }); err != nil {
					return err
				}
			}
			e.record(allocsColumn(n), median(counts))
		}
		return nil
	})
}
