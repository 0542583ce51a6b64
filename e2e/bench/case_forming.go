package main

import (
	"context"
	"fmt"
)

const formingColumn = "CPU, s"

func (p plan) formingNodes() int {
	if p.Quick {
		return 4
	}
	return 100
}

var formingCase = benchCase{
	name: "forming", title: "Forming a mesh",
	about: func(p plan) string {
		return fmt.Sprintf("The process's CPU time from %d running nodes to a full mesh of them.", p.formingNodes())
	},
	trials: func(plan) (trials []trial) {
		for _, t := range transports {
			trials = append(trials,
				trial{row: foggara(t).name, run: t.formPeerings},
				trial{row: connectionRow(t), rival: true, run: t.formConnections})
		}
		return trials
	},
	targets: func(_ plan, median lookup) (targets []verdict) {
		for _, t := range transports {
			ratio := median(foggara(t).name, formingColumn) / median(connectionRow(t), formingColumn)
			targets = append(targets, atMost("Forming a mesh, "+t.name+": Foggara / bare connections", ratio, 2))
		}
		return targets
	},
}

func (t transport) formConnections(ctx context.Context, e *env) error {
	hosts, err := newHosts(e, t, e.formingNodes())
	if err != nil {
		return err
	}
	return recordForming(ctx, e, func() error { return connectHosts(ctx, hosts, allToAll(len(hosts)).edges()) })
}

func (t transport) formPeerings(ctx context.Context, e *env) error {
	c, err := newCluster(ctx, e, t, allToAll(e.formingNodes()), nil)
	if err != nil {
		return err
	}
	return recordForming(ctx, e, func() error { return c.connect(ctx) })
}

// recordForming counts a while longer, for what the last connections set off.
func recordForming(ctx context.Context, e *env, connect func() error) error {
	return e.sample(func() error {
		before := cpuTime()
		if err := connect(); err != nil {
			return err
		}
		err := sleep(ctx, e.Duration)
		e.record(formingColumn, (cpuTime() - before).Seconds())
		return err
	})
}
