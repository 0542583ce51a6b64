package main

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// fullWindow is the messages in flight for a contender that pushes back and does not drop.
const fullWindow = 1024

const (
	deliveriesColumn = "Deliveries/s"
	roundColumn      = "Round, ms"
)

func messageContenders() []contender {
	return []contender{
		foggara(tcpTransport), bare(tcpTransport), foggara(quicTransport), bare(quicTransport),
		gossipDefault, gossipTuned, cometDefault, cometTuned,
	}
}

// closeOnTCP reports whether a target compares c within a small margin.
func closeOnTCP(c contender) bool {
	return strings.Contains(c.name, tcpTransport.name) || c.name == cometTuned.name
}

// sampleFunc is traffic.latency or traffic.throughput.
type sampleFunc func(*traffic, context.Context, time.Duration) (float64, error)

func messageTrial(c contender, t topology, column string, take sampleFunc, d time.Duration) trial {
	return trial{row: c.name, rival: c.rival, close: closeOnTCP(c), run: func(ctx context.Context, e *env) error {
		tr, err := startTraffic(ctx, e, c, t)
		if err != nil {
			return err
		}
		return e.sample(func() error {
			value, err := take(tr, ctx, d)
			e.record(column, value)
			return err
		})
	}}
}

var fanoutCase = benchCase{
	name: "fanout", title: "Fan-out", contest: true,
	about: func(p plan) string {
		return fmt.Sprintf("One validator sends to %d as fast as they receive.", p.fanout)
	},
	trials: func(p plan) (trials []trial) {
		for _, c := range append(messageContenders(), foggaraPlain(tcpTransport)) {
			trials = append(trials, messageTrial(c, star(p.fanout), deliveriesColumn, (*traffic).throughput, p.Duration))
		}
		return trials
	},
	targets: func(_ plan, median lookup) (targets []verdict) {
		rate := func(c contender) float64 { return median(c.name, deliveriesColumn) }
		ours := rate(foggara(tcpTransport))
		return append(targets,
			atLeast("Fan-out, TCP: Foggara / bare stream", ours/rate(bare(tcpTransport)), 0.85),
			atLeast("Fan-out, TCP: plain Receive / bare stream", rate(foggaraPlain(tcpTransport))/rate(bare(tcpTransport)), 0.65),
			atLeast("Fan-out, QUIC: Foggara / bare stream", rate(foggara(quicTransport))/rate(bare(quicTransport)), 0.6),
			atLeast("Fan-out, TCP: Foggara / default gossipsub", ours/rate(gossipDefault), 100),
			atLeast("Fan-out, TCP: Foggara / MConnection at its best", ours/max(rate(cometDefault), rate(cometTuned)), 5))
	},
}

// largeStar is the size from which a star takes far longer to build than to sample.
const largeStar = 1000

func starColumn(receivers int) string { return fmt.Sprintf("To %d, ms", receivers) }

var starCase = benchCase{
	name: "star", title: "One message to many", contest: true,
	about: func(plan) string {
		return "The median time until the last validator has one message, on an idle network."
	},
	trials: func(p plan) (trials []trial) {
		for _, n := range p.stars {
			for _, c := range messageContenders() {
				// A second gossip network of that size would add most of a minute, and no target needs it.
				if n >= largeStar && c.name == gossipTuned.name {
					continue
				}
				t := messageTrial(c, star(n), starColumn(n), (*traffic).latency, p.Duration/2)
				t.variant = fmt.Sprintf("to %d", n)
				t.once = n >= largeStar
				t.close = !t.once && (t.close || strings.HasSuffix(c.name, quicTransport.name))
				trials = append(trials, t)
			}
		}
		return trials
	},
	targets: func(p plan, median lookup) (targets []verdict) {
		for _, n := range p.stars {
			took := func(c contender) float64 { return median(c.name, starColumn(n)) }
			for _, t := range transports {
				name := fmt.Sprintf("One message to %d, %s: Foggara / bare stream", n, t.name)
				targets = append(targets, atMost(name, took(foggara(t))/took(bare(t)), 1.25))
			}
			name := fmt.Sprintf("One message to %d, TCP: Foggara / tuned MConnection", n)
			targets = append(targets, atMost(name, took(foggara(tcpTransport))/took(cometTuned), 1))
			if n >= 100 {
				name := fmt.Sprintf("One message to %d, TCP: default gossipsub / Foggara", n)
				targets = append(targets, atLeast(name, took(gossipDefault)/took(foggara(tcpTransport)), 8))
			}
		}
		return targets
	},
}

var roundCase = benchCase{
	name: "round", title: "A voting round", contest: true,
	about: func(p plan) string {
		return fmt.Sprintf("The median time until each of %d validators has the vote of every other.", p.voters)
	},
	trials: func(p plan) (trials []trial) {
		for _, c := range messageContenders() {
			trials = append(trials, messageTrial(c, allToAll(p.voters), roundColumn, (*traffic).latency, p.Duration/2))
		}
		return trials
	},
	targets: func(_ plan, median lookup) (targets []verdict) {
		ratio := func(a, b contender) float64 { return median(a.name, roundColumn) / median(b.name, roundColumn) }
		return append(targets,
			atMost("Voting round, TCP: Foggara / bare stream", ratio(foggara(tcpTransport), bare(tcpTransport)), 1.1),
			atMost("Voting round, TCP: Foggara / tuned MConnection", ratio(foggara(tcpTransport), cometTuned), 1),
			atMost("Voting round, QUIC: Foggara / bare stream", ratio(foggara(quicTransport), bare(quicTransport)), 1.5))
	},
}
