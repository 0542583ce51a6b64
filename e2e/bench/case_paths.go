package main

import (
	"fmt"
	"time"
)

const (
	laterColumn    = "A message, ms"
	firstColumn    = "The first, ms"
	downloadColumn = "Download, Mbit/s"

	thinRate = 20e6 // bit/s
)

// pathTrial is bulk data from the hub to one peer, on a path that is not clean.
type pathTrial struct {
	Rate          int // bit/s
	Delay, Jitter time.Duration
	Loss          float64
	// Download is a plain TCP transfer over the same link.
	Download bool
	// Kernel takes real sockets and the real clock, for what needs the kernel's TCP.
	Kernel, TCP bool
	Bare        bool
}

// pathTrials gives Foggara's. Each has a bare twin.
func (p plan) pathTrials() (trials []pathTrial) {
	jitters, losses := []time.Duration{0, 5 * time.Millisecond, 20 * time.Millisecond}, []float64{0.001, 0.005, 0.02}
	if p.Quick {
		jitters, losses = jitters[1:2], losses[:1]
	}
	for _, jitter := range jitters {
		trials = append(trials, pathTrial{Rate: codedRate, Delay: codedDelay, Jitter: jitter})
	}
	for _, tcp := range []bool{false, true} {
		for _, loss := range losses {
			trials = append(trials, pathTrial{Rate: thinRate, Delay: 50 * time.Millisecond, Loss: loss, Kernel: tcp, TCP: tcp})
		}
	}
	for _, tcp := range []bool{false, true} {
		trials = append(trials, pathTrial{Rate: thinRate, Delay: 20 * time.Millisecond, Download: true, Kernel: true, TCP: tcp})
	}
	if p.Quick && canTunnel() {
		return []pathTrial{trials[0], trials[1], trials[len(trials)-1]}
	} else if p.Quick {
		return trials[:2]
	}
	return trials
}

// timesMessages tells the rows of single messages from those of a steady rate.
func (t pathTrial) timesMessages() bool { return t.Loss == 0 && !t.Download }

func (t pathTrial) bare() pathTrial {
	t.Bare = true
	return t
}

func (t pathTrial) path() string {
	switch transport := map[bool]string{false: "QUIC", true: "TCP"}[t.TCP]; {
	case t.Download:
		return "Beside a download, " + transport
	case t.Loss > 0:
		return fmt.Sprintf("%g%% loss, %s", 100*t.Loss, transport)
	default:
		return fmt.Sprintf("%d ms of jitter, %s", t.Jitter.Milliseconds(), transport)
	}
}

func (t pathTrial) row() string {
	if t.Bare {
		return t.path() + ": bare stream"
	}
	return t.path() + ": Foggara"
}

var pathsCase = benchCase{
	name: "paths", title: "Bulk data on a path that is not clean",
	about: func(plan) string {
		return "Jitter: 1 MiB each second, on 100 Mbit/s with 25 ms one way. Loss: 20 Mbit/s with 50 ms one way, where TCP has BBR. " +
			"Download: 20 Mbit/s with 20 ms one way, where TCP has CUBIC."
	},
	trials: func(p plan) (trials []trial) {
		for _, ours := range p.pathTrials() {
			for _, t := range []pathTrial{ours, ours.bare()} {
				if !t.Kernel || canTunnel() {
					trials = append(trials, trial{row: t.row(), rival: t.Bare, once: true, run: job{Path: &t}.run})
				}
			}
		}
		return trials
	},
	targets: func(p plan, median lookup) (targets []verdict) {
		for _, t := range p.pathTrials() {
			ratio := func(column string) float64 { return median(t.row(), column) / median(t.bare().row(), column) }
			switch name := t.path() + ": Foggara / bare stream"; {
			case t.Download:
				targets = append(targets, atLeast(t.path()+": share of the link", median(t.row(), bulkColumn)*1e6/float64(t.Rate), 0.334))
			case t.Loss > 0 && !t.TCP:
				targets = append(targets, atLeast(name, ratio(bulkColumn), 0.9))
			case t.Jitter > 0:
				targets = append(targets, atMost(name, ratio(laterColumn), 1.2), atMost(name+", the first message", ratio(firstColumn), 1.2))
			}
		}
		return targets
	},
}
