package scenario

import (
	"fmt"
	"slices"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/protocols/cascade"
)

// check judges one expectation. With nothing to judge by, it fails.
type check struct {
	expectation
	held    bool
	since   time.Duration // when it began to hold
	problem string        // why it does not

	// For convergence: what the writer held at the first look, and the digest
	// that was first seen at each LSN.
	target  uint64
	digests map[uint64]cascade.Digest
}

func newCheck(x expectation) *check {
	return &check{expectation: x, problem: "the network was never looked at in that time: allow longer"}
}

// observe takes the next observation, and says whether the check needs no more.
func (c *check) observe(o observation) (decided bool) {
	switch {
	case c.kind == thatLatency || c.kind == thatConverged && c.held || o.at > c.until:
		return true
	case o.at < c.after:
		return false
	case c.kind == thatConverged:
		c.problem = c.behind(o)
	default:
		// It must still hold at the deadline, or a fault that the nodes have
		// not yet noticed would pass for health.
		c.problem = c.reachProblem(o)
	}
	if c.problem == "" && !c.held {
		c.since = o.at
	}
	c.held = c.problem == ""
	return false
}

func (c *check) reachProblem(o observation) string {
	active := slices.DeleteFunc(slices.Clone(o.set), func(name string) bool { return !slices.Contains(o.running, name) })
	from, to := c.from, c.to
	if from == nil {
		from = active
	}
	if to == nil {
		to = active
	}
	problem := "there was no pair of running validators to look at"
	for between := range pairs(from, to) {
		switch reaches := o.reaches[between]; {
		case c.kind == thatReachable && !reaches:
			return between.from + " did not reach " + between.to
		case c.kind == thatUnreachable && reaches:
			return between.from + " still reached " + between.to
		}
		problem = ""
	}
	return problem
}

func (c *check) behind(o observation) string {
	if c.digests == nil {
		c.target, c.digests = o.log.Head, map[uint64]cascade.Digest{}
	}
	if c.target == 0 {
		return fmt.Sprintf("the log was empty at %v", c.after)
	}
	if writer, ok := o.log.Logs[o.log.Writer]; ok {
		c.digests[writer.Applied] = writer.Digest
	}
	nodes := c.to
	if nodes == nil {
		nodes = o.running
	}
	if len(nodes) == 0 {
		return "no node was running"
	}
	for _, name := range nodes {
		status, running := o.log.Logs[name]
		digest, known := c.digests[status.Applied]
		switch {
		case !running:
			return name + " was down"
		case status.State == cascade.StateDiverged || known && digest != status.Digest:
			return name + " had diverged"
		case status.Applied < c.target:
			return fmt.Sprintf("%s had %d of %d records", name, status.Applied, c.target)
		}
		c.digests[status.Applied] = status.Digest
	}
	return ""
}

func (c *check) verdict(l *ledger, weight func(string) uint64) report.Verdict {
	v := report.Verdict{Line: c.line, Expected: c.text, Observed: c.problem, Passed: c.held}
	switch {
	case c.kind == thatLatency:
		v.Observed, v.Passed = c.judgeLatency(l, weight)
	case c.held && c.kind == thatConverged:
		v.Observed = fmt.Sprintf("%d records, after %.1f s", c.target, (c.since - c.after).Seconds())
	case c.held:
		v.Observed = fmt.Sprintf("after %.1f s", (c.since - c.after).Seconds())
	}
	return v
}

// judgeLatency counts what never arrived as slower than any limit.
func (x expectation) judgeLatency(l *ledger, weight func(string) uint64) (observed string, held bool) {
	sorted, counted := l.latencies(x.channel, x.covers), "deliveries"
	if x.reach != "" {
		sorted, counted = nil, "messages"
		for _, m := range l.messages[x.channel] {
			if x.covers(m, "") && x.reach == reachAll {
				sorted = append(sorted, m.untilAll())
			} else if x.covers(m, "") {
				sorted = append(sorted, l.untilTwoThirds(m, weight))
			}
		}
		slices.Sort(sorted)
	}
	missing := len(sorted) - len(arrived(sorted))
	if missing == len(sorted) && (missing == 0 || x.reach == "") {
		return "nothing was delivered", false
	}
	got := traffic.Percentile(sorted, x.percentile)
	if got == never {
		return fmt.Sprintf("%d of %d %s never arrived", missing, len(sorted), counted), false
	}
	observed = fmt.Sprintf("%.1f ms, of %d %s", milliseconds(got), len(sorted), counted)
	if missing > 0 {
		observed += fmt.Sprintf(", of which %d never arrived", missing)
	}
	return observed, got < x.below
}

func (x expectation) covers(m *message, to string) bool {
	return m.Sent >= x.after && m.Sent < x.until &&
		(x.from == nil || slices.Contains(x.from, m.From)) && (x.to == nil || slices.Contains(x.to, to))
}
