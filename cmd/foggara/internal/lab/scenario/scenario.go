// Package scenario reads an experiment from a TOML file, runs it on a testnet
// and says whether its expectations held. docs/scenarios.md has the format.
package scenario

import (
	"strings"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/testnet"
)

// Bounds on what a file may ask for.
const (
	maxNodes    = 200
	maxEntries  = 1000 // regions, workloads, events and expectations, each
	maxDuration = time.Hour
	// Every delivery's latency is kept, so that percentiles are exact.
	maxDeliveries = 20_000_000
	// maxListed is how many messages of a channel a result still lists one by one.
	maxListed = 10_000
)

// Scenario is one run of a checked file, with every name resolved to nodes.
type Scenario struct {
	source            Source
	identity          string // differs between runs that may differ
	name, description string
	seed              uint64
	duration          time.Duration
	validators        int
	followers         int
	sentries          int
	hidden            []string
	fanout            int
	dht               bool
	set               []string

	nodes     []string
	region    map[string]string
	late      map[string]bool // these start at their join event
	links     map[pair]testnet.Link
	bandwidth map[string]int
	weights   map[string]uint64
	settings  map[string][]string // lines of config.toml

	faults       []traffic.Fault
	workloads    []traffic.Workload
	events       []event
	expectations []expectation
}

type pair struct{ from, to string }

// The actions of the timeline.
const (
	doPartition  = "partition"
	doCut        = "cut"
	doHeal       = "heal"
	doCrash      = "crash"
	doRestart    = "restart"
	doJoin       = "join"
	doValidators = "validators"
	doLink       = "link"
)

// relay names, in a crash, the node other than the writer that feeds most followers.
const relay = "relay"

type event struct {
	at        time.Duration
	action    string
	label     string // what it acts on, in the file's words
	nodes     []string
	from, to  []string
	groups    [][]string
	change    linkChange
	bandwidth int
}

// linkChange holds the properties of a link that a table sets.
type linkChange struct {
	latency, jitter *time.Duration
	loss            *float64
}

func (c linkChange) apply(l testnet.Link) testnet.Link {
	if c.latency != nil {
		l.Latency = *c.latency
	}
	if c.jitter != nil {
		l.Jitter = *c.jitter
	}
	if c.loss != nil {
		l.Loss = *c.loss
	}
	return l
}

// The kinds of expectation.
const (
	thatReachable   = "reachable"
	thatUnreachable = "unreachable"
	thatConverged   = "log-converged"
	thatLatency     = "latency"
)

type expectation struct {
	line         int
	kind         string
	text         string
	after, until time.Duration
	from, to     []string // nil: all that apply
	channel      traffic.Channel
	percentile   float64
	below        time.Duration
	reach        string // if set, the latency is that of whole messages
}

// How far a message has to get.
const (
	reachTwoThirds = "two-thirds"
	reachAll       = "all"
)

func list(names []string) string { return strings.Join(names, ", ") }
