package core

import (
	"maps"
	"slices"
)

// maxRuns is how many of an origin's runs are told apart.
const maxRuns = 16

// history keeps one origin's forgotten messages from being delivered again. It
// reads no clock, and an origin whose own clock was set back is still heard.
type history struct {
	// highest is the last forgotten sequence number of each run.
	highest map[uint64]uint64
	// floor is above every run that is no longer told apart.
	floor uint64
}

func (h *history) covers(run, sequence uint64) bool {
	return run < h.floor || sequence <= h.highest[run]
}

func (h *history) add(run, sequence uint64) {
	if h.covers(run, sequence) {
		return
	}
	if h.highest == nil {
		h.highest = map[uint64]uint64{}
	}
	if h.highest[run] = sequence; len(h.highest) > maxRuns {
		lowest := slices.Min(slices.Collect(maps.Keys(h.highest)))
		delete(h.highest, lowest)
		h.floor = lowest + 1
	}
}
