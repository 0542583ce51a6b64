package main

import (
	"context"
	"fmt"

	"github.com/foggara/foggara/protocols/broadcast"
)

// foggaraChannel carries the traffic on one channel, beside all the others that a node may have, idle.
func foggaraChannel(t transport) contender {
	start := func(ctx context.Context, e *env, topo topology, deliver deliverFunc) (sendFunc, error) {
		c, err := startCluster(ctx, e, t, topo, nil)
		if err != nil {
			return nil, err
		}
		c.channels = make([]*broadcast.Channel, len(c.nodes))
		for i, n := range c.nodes {
			for number := range broadcast.MaxChannels {
				if c.channels[i], err = n.Broadcaster().OpenChannel(broadcast.ChannelConfig{Name: fmt.Sprint(number)}); err != nil {
					return nil, err
				}
			}
		}
		return c.carry(ctx, e, deliver)
	}
	return contender{name: "Channel, " + t.name, window: fullWindow, start: start}
}

var channelCase = benchCase{
	name: "channel", title: "A channel", block: engineBlock,
	about: func(p plan) string {
		return fmt.Sprintf("One validator sends to %d as fast as they receive: on a lane, and on one of %d open channels.", p.voters, broadcast.MaxChannels)
	},
	trials: func(p plan) (trials []trial) {
		for _, t := range transports {
			for _, c := range []contender{foggara(t), foggaraChannel(t)} {
				trials = append(trials, messageTrial(c, star(p.voters), deliveriesColumn, (*traffic).throughput, p.Duration))
			}
		}
		return trials
	},
	targets: func(_ plan, median lookup) (targets []verdict) {
		for _, t := range transports {
			ratio := median(foggaraChannel(t).name, deliveriesColumn) / median(foggara(t).name, deliveriesColumn)
			targets = append(targets, atLeast("Fan-out, "+t.name+": a channel / a lane", ratio, 0.9))
		}
		return targets
	},
}
