package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// messageSize is the size of every vote and record.
const messageSize = 256

// benchCase is one table of the report.
type benchCase struct {
	name    string
	title   string
	about   func(plan) string
	trials  func(plan) []trial
	targets func(p plan, median lookup) []verdict
	// contest marks a table whose rows compete: it is charted and searched for a rival's wins.
	contest bool
	// block names the markers of a page between which the table stands, if not "figures".
	// A case that is too slow to run with the others has its own.
	block string
}

// lookup returns the median of a cell of one case.
type lookup func(row, column string) float64

// Memory goes first, while nothing of an earlier case is left to be freed. The snapshot's
// heap counts garbage, which grows with what earlier cases leave alive. Stars go last:
// the runtime keeps their goroutines' descriptors, which slows every later garbage collection.
var allCases = []benchCase{memoryCase, allocsCase, snapshotCase, floodCase, fanoutCase, channelCase, roundCase, shapedCase, pathsCase, logCase, replicatedCase, sidecarCase, directCase, codingCase, meshCase, codedCase, topicsCase, starCase, formingCase}

func caseNames() []string {
	var names []string
	for _, c := range allCases {
		names = append(names, c.name)
	}
	return names
}

func (s settings) validate() error {
	if s.Runs < 1 || s.Duration < 10*time.Millisecond {
		return errors.New("--runs must be at least 1 and --duration at least 10ms")
	}
	known := strings.Join(caseNames(), ", ")
	if len(s.Cases) == 0 {
		return fmt.Errorf("no case is selected: choose from %s", known)
	}
	for _, name := range s.Cases {
		if !slices.Contains(caseNames(), name) {
			return fmt.Errorf("unknown case %q: choose from %s", name, known)
		}
	}
	return nil
}

func (s settings) selected() []benchCase {
	return slices.DeleteFunc(slices.Clone(allCases), func(c benchCase) bool { return !slices.Contains(s.Cases, c.name) })
}

// plan is the settings and the sizes that follow from them.
type plan struct {
	settings
	fanout int   // receivers in the fan-out and allocation cases
	stars  []int // receivers in each star
	voters int   // validators in a round and in the memory case
	// batch is the records in one append. JetStream has four times as many in flight.
	batch int
}

func (s settings) plan() plan {
	if s.Quick {
		return plan{settings: s, fanout: 4, stars: []int{3}, voters: 4, batch: 10}
	}
	return plan{settings: s, fanout: 100, stars: []int{10, 100, 1000}, voters: 30, batch: 1000}
}
