package main

import (
	"fmt"
	"slices"
	"time"
)

const (
	lastColumn   = "Last has it, ms"
	coldColumn   = "First round, ms"
	uploadColumn = "Most uploaded / payload"

	codedRate  = 100e6 // bit/s
	codedDelay = 25 * time.Millisecond
	// Delays that are spread lie evenly between these.
	nearDelay, farDelay = 20 * time.Millisecond, 100 * time.Millisecond
)

// How a payload is spread.
const (
	byCoded     = "coded"
	byDirect    = "direct copies"
	byGossipsub = "gossipsub"
)

// What the faulty validators do.
const (
	silent  = "silent"
	garbage = "sending garbage"
)

// spreading is one row: a network in virtual time, and rounds of one payload to all.
type spreading struct {
	Validators, Size, Rounds int
	Spread                   bool // the delays
	Loss                     float64
	Faulty                   int
	Fault                    string
	Votes                    bool
	By                       string

	// slowdown is the target, in times the bound; 0 is none.
	slowdown float64
}

func (p plan) spreadings() []spreading {
	small := spreading{Validators: 30, Size: 1 << 20, Rounds: 10, By: byCoded}
	large := spreading{Validators: 100, Size: 1 << 20, Rounds: 3, By: byCoded}
	faulty := 9
	if p.Quick {
		small.Validators, small.Size, small.Rounds, faulty = 4, 256<<10, 1, 1
		large.Validators, large.Size, large.Rounds = 5, 192<<10, 1
	}
	with := func(s spreading, slowdown float64, change func(*spreading)) spreading {
		s.slowdown = slowdown
		change(&s)
		return s
	}
	by := func(s spreading, how string) spreading { return with(s, 0, func(s *spreading) { s.By = how }) }
	small.slowdown, large.slowdown = 1.6, 2
	lossy := with(small, 2.5, func(s *spreading) { s.Loss = 0.001 })
	far := with(large, 1.5, func(s *spreading) { s.Size, s.Spread = 4*s.Size, true })
	return []spreading{
		small, by(small, byDirect), by(small, byGossipsub),
		with(small, 2.5, func(s *spreading) { s.Faulty, s.Fault = faulty, silent }),
		with(small, 2.5, func(s *spreading) { s.Faulty, s.Fault = faulty, garbage }),
		lossy, by(lossy, byDirect), by(lossy, byGossipsub),
		with(small, 0, func(s *spreading) { s.Votes = true }),
		large, by(large, byDirect), by(large, byGossipsub),
		far, by(far, byDirect), by(far, byGossipsub),
	}
}

func (s spreading) row() string {
	row := fmt.Sprintf("%.3g MiB to %d", float64(s.Size)/(1<<20), s.Validators)
	switch {
	case s.Spread:
		row += fmt.Sprintf(", %d to %d ms", nearDelay.Milliseconds(), farDelay.Milliseconds())
	case s.Loss > 0:
		row += fmt.Sprintf(", %g%% loss", 100*s.Loss)
	case s.Faulty > 0:
		row += fmt.Sprintf(", %d %s", s.Faulty, s.Fault)
	case s.Votes:
		row += ", beside votes"
	}
	return row + ": " + s.By
}

// bound is one upload and two hops of the mean delay, in milliseconds.
func (s spreading) bound() float64 {
	hop := codedDelay
	if s.Spread {
		hop = (nearDelay + farDelay) / 2
	}
	return float64(s.Size)*8/codedRate*1000 + milliseconds(2*hop)
}

var codedCase = benchCase{
	name: "coded", title: "A large message to every validator", block: "coded figures",
	about: func(plan) string {
		return fmt.Sprintf("In virtual time, on %g Mbit/s up and down, with %d ms one way unless a row says otherwise. "+
			"A sample is one round after the first, each from the next origin.", codedRate/1e6, codedDelay.Milliseconds())
	},
	trials: func(p plan) (trials []trial) {
		for _, s := range p.spreadings() {
			trials = append(trials, trial{row: s.row(), rival: s.By == byGossipsub, once: true, patience: 2 * time.Hour, run: job{Spreading: &s}.run})
		}
		return trials
	},
	targets: func(p plan, median lookup) (targets []verdict) {
		all := p.spreadings()
		for _, s := range all {
			row := s.row()
			if s.slowdown > 0 {
				targets = append(targets,
					atMost(fmt.Sprintf("%s / the bound of %.0f ms", row, s.bound()), median(row, lastColumn)/s.bound(), s.slowdown),
					atMost(row+", most uploaded / payload", median(row, uploadColumn), 2.2))
			}
			if s.Votes {
				targets = append(targets, atMost(row+", loaded p99 / idle p99", median(row, loadedColumn)/median(row, idleColumn), 2))
			}
		}
		ours, theirs := all[0].row(), all[slices.IndexFunc(all, func(s spreading) bool { return s.By == byGossipsub })].row()
		return append(targets, atLeast(theirs+" / coded", median(theirs, lastColumn)/median(ours, lastColumn), 6))
	},
}
