package main

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	floodRow      = "Foggara"
	floodMemory   = 256 << 20
	floodMessage  = 32 << 10
	countedColumn = "Counted, MiB"
	fullColumn    = "Heap when full, MiB"
	drainColumn   = "Heap while draining, MiB"
	fairColumn    = "Least for a sender, KiB"
)

var floodCase = benchCase{
	name: "flood", title: "A flood", block: engineBlock,
	about: func(p plan) string {
		return fmt.Sprintf("%d validators fill both lanes of a node with %d MiB of memory, which fills its queues to them, and then reads. "+
			"The heap is the live one, and includes the senders' queues and inboxes.", p.fanout, floodMemory>>20)
	},
	trials: func(plan) []trial { return []trial{{row: floodRow, once: true, run: measureFlood}} },
	targets: func(_ plan, median lookup) []verdict {
		peak := max(median(floodRow, fullColumn), median(floodRow, drainColumn))
		return []verdict{
			atMost("Flood: heap / memory setting", peak/(floodMemory>>20), 1),
			atLeast("Flood: least KiB that a sender has in the inboxes", median(floodRow, fairColumn), 256),
		}
	},
}

func measureFlood(ctx context.Context, e *env) error {
	budget := flow.NewBudget(floodMemory)
	c, err := startCluster(ctx, e, tcpTransport, star(e.fanout), func(i int, cfg *node.Config) {
		if cfg.Broadcast.FlushTimeout = time.Millisecond; i == 0 {
			cfg.Broadcast.Budget = budget
		} else {
			cfg.Broadcast.QueueMessages, cfg.Broadcast.InboxBytes = 1, 4<<10
		}
	})
	if err != nil {
		return err
	}
	hub, payload := c.nodes[0].Broadcaster(), make([]byte, floodMessage)
	idle := liveHeap()
	for i, n := range c.nodes[1:] {
		for _, lane := range []broadcast.Lane{broadcast.Urgent, broadcast.Bulk} {
			flood := func(from *broadcast.Service, to peerstore.Key) {
				e.spawn(func() (err error) {
					for err == nil {
						err = from.Lane(lane).SendWait(ctx, to, payload)
					}
					return err
				})
			}
			flood(n.Broadcaster(), c.keys[0])
			flood(hub, c.keys[1+i])
		}
	}
	used := func() int { return budget.Used(flow.Inboxes) + budget.Used(flow.Queues) }
	for before := -1; used() != before; {
		before = used()
		if err := sleep(ctx, e.Duration); err != nil {
			return err
		}
	}
	return e.sample(func() error {
		least := math.MaxInt
		for _, v := range hub.Validators()[1:] {
			least = min(least, v.Lanes[broadcast.Urgent].InboxBytes+v.Lanes[broadcast.Bulk].InboxBytes)
		}
		e.record(countedColumn, float64(used())/(1<<20))
		e.record(fullColumn, liveHeap()-idle)
		e.record(fairColumn, float64(least)/(1<<10))

		consumer, err := hub.Consume()
		if err != nil {
			return err
		}
		defer consumer.Close()
		peak, batch := 0.0, make([]broadcast.Received, 1024)
		for range 8 {
			if _, err := consumer.ReceiveBatch(ctx, batch); err != nil {
				return err
			}
			peak = max(peak, liveHeap()-idle)
			clear(batch)
		}
		e.record(drainColumn, peak)
		return sleep(ctx, e.Duration) // the inboxes fill again
	})
}

// liveHeap is in MiB.
func liveHeap() float64 { return float64(hosttest.LiveHeap()) / (1 << 20) }
