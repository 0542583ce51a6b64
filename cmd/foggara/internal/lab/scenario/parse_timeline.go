package scenario

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/testnet"
)

func (p *parser) timeline(raw *file) {
	events := make([]event, len(raw.Events))
	order := make([]int, len(raw.Events))
	for i, table := range raw.Events {
		events[i], order[i] = p.event(fmt.Sprint("event.", i), table), i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(events[a].at, events[b].at) })

	p.late = map[string]bool{}
	for _, e := range events {
		for _, node := range e.nodes {
			p.late[node] = p.late[node] || e.action == doJoin
		}
	}
	open := slices.DeleteFunc(slices.Clone(p.nodes), func(node string) bool { return slices.Contains(p.hidden, node) })
	if !slices.ContainsFunc(open[:min(len(open), testnet.BootstrapNodes)], func(node string) bool { return !p.late[node] }) {
		p.fail("event", "the first %d nodes that are not hidden all join late, and the others find each other through them: let one run from the start", testnet.BootstrapNodes)
	}
	// Play the timeline through, to find what could not happen.
	joined, down := map[string]bool{}, map[string]bool{}
	for _, i := range order {
		e, path := events[i], fmt.Sprint("event.", i, ".nodes")
		p.events = append(p.events, e)
		if e.action == doRestart && e.nodes == nil {
			if len(down) == 0 {
				p.fail(path, "no node is down at %v: name the nodes to restart", e.at)
			}
			clear(down)
		}
		for _, node := range e.nodes {
			switch {
			case e.action == doJoin && joined[node]:
				p.fail(path, "%s has already joined: use restart", node)
			case e.action == doJoin:
				joined[node] = true
			case e.action != doCrash && e.action != doRestart:
			case p.late[node] && !joined[node]:
				p.fail(path, "%s has not joined by %v: move this event after its join", node, e.at)
			case e.action == doRestart:
				delete(down, node)
			case down[node] && node != relay:
				p.fail(path, "%s is already down at %v: restart it first", node, e.at)
			default:
				down[node] = true
			}
		}
	}
}

func (p *parser) event(path string, t eventTable) event {
	e := event{
		at:     p.time(path+".at", t.At, 0),
		action: p.oneOf(path+".do", t.Do, doPartition, doCut, doHeal, doCrash, doRestart, doJoin, doValidators, doLink),
		label:  list(t.Nodes),
	}
	if e.at > p.duration {
		p.fail(path+".at", "%v is after the scenario's duration of %v: move the event, or run longer", e.at, p.duration)
	}
	keys := func(needed, allowed string) { p.keys(path, t, "a "+e.action+" event", "at do "+needed, allowed) }
	switch e.action {
	case doPartition:
		keys("groups", "")
		p.partition(path+".groups", t.Groups, &e)
	case doCut:
		keys("from to", "")
		e.from, e.to = p.selection(path+".from", t.From), p.selection(path+".to", t.To)
		p.twoEnds(path, e.from, e.to)
		e.label = list(t.From) + " to " + list(t.To)
	case doHeal:
		keys("", "")
	case doRestart:
		keys("", "nodes")
		e.nodes = p.selection(path+".nodes", t.Nodes)
	case doCrash, doJoin:
		keys("nodes", "")
		if e.action != doCrash || len(t.Nodes) != 1 || fold(t.Nodes[0]) != relay {
			e.nodes = p.selection(path+".nodes", t.Nodes)
		} else if e.nodes = []string{relay}; !p.sends(traffic.Log) {
			p.fail(path+".nodes", "there is no relay without a log: add a log workload")
		}
	case doValidators:
		keys("nodes", "")
		e.nodes = p.validatorsOf(path+".nodes", t.Nodes)
	case doLink:
		keys("from", "to latency jitter loss bandwidth")
		p.link(path, t, &e)
	}
	return e
}

func (p *parser) partition(path string, groups [][]string, e *event) {
	var seen, labels []string
	for i, names := range groups {
		group := p.selection(fmt.Sprint(path, ".", i), names)
		for _, node := range group {
			if slices.Contains(seen, node) {
				p.fail(path, "%s is in two groups: list it once", node)
			}
		}
		seen, labels, e.groups = append(seen, group...), append(labels, list(names)), append(e.groups, group)
	}
	if len(groups) == 0 || len(groups) == 1 && len(seen) == len(p.nodes) {
		p.fail(path, `a partition needs two sides: write groups = [["v0", "v1"], ["v2", "v3"]]`)
	} else if len(seen) < len(p.nodes) {
		labels = append(labels, "the rest")
	}
	e.label = strings.Join(labels, " | ")
}

func (p *parser) link(path string, t eventTable, e *event) {
	if t.To == nil {
		t.To = []string{"all"}
	} else if t.Bandwidth != nil {
		p.fail(path+".bandwidth", "bandwidth belongs to the nodes in from, not to a pair: change it in an event without to")
	}
	e.from, e.to = p.selection(path+".from", t.From), p.selection(path+".to", t.To)
	e.change = p.linkChange(path, t.Latency, t.Jitter, t.Loss)
	e.bandwidth = withDefault(p, path+".bandwidth", t.Bandwidth, ParseBandwidth, 0)
	var changes []string
	for i, value := range []any{t.Latency, t.Jitter, t.Loss, t.Bandwidth} {
		if value != nil {
			changes = append(changes, fmt.Sprintf("%s %v", []string{"latency", "jitter", "loss", "bandwidth"}[i], value))
		}
	}
	if changes == nil {
		p.fail(path, "this link event changes nothing: add latency, jitter, loss or bandwidth")
	}
	e.label = fmt.Sprintf("%s and %s: %s", list(t.From), list(t.To), list(changes))
}

func (p *parser) expect(raw *file) {
	for i, t := range raw.Expect {
		path := fmt.Sprint("expect.", i)
		x := expectation{
			line: p.file.Line(path),
			kind: p.oneOf(path+".that", t.That, thatReachable, thatUnreachable, thatConverged, thatLatency),
		}
		switch x.kind {
		case thatReachable, thatUnreachable:
			p.reachability(path, t, &x)
		case thatConverged:
			p.keys(path, t, x.kind, "that within", "after nodes")
			if !p.sends(traffic.Log) {
				p.fail(path+".that", "nothing is appended to the log: add a log workload")
			}
			x.to = p.selection(path+".nodes", t.Nodes)
			x.text = "the log converges on " + cmp.Or(list(t.Nodes), "every running node") + p.deadline(path, t, p.duration, &x)
		case thatLatency:
			p.latency(path, t, &x)
		}
		if x.after > p.duration {
			p.fail(path+".after", "after is beyond the scenario's duration of %v: lower it, or run longer", p.duration)
		}
		p.expectations = append(p.expectations, x)
	}
}

// deadline reads after and within, and returns them in words.
func (p *parser) deadline(path string, t expectTable, after time.Duration, x *expectation) string {
	x.after = p.time(path+".after", t.After, after)
	x.until = x.after + p.time(path+".within", t.Within, 0)
	if x.until-x.after < pollEvery {
		p.fail(path+".within", "within is below %v, which is how often states are sampled: allow longer", pollEvery)
	}
	return fmt.Sprintf(" within %v of t=%v", x.until-x.after, x.after)
}

func (p *parser) reachability(path string, t expectTable, x *expectation) {
	needed, allowed, verb := "that within", "after from to", " can reach "
	if x.kind == thatUnreachable {
		needed, allowed, verb = "that within to", "after from", " cannot reach "
	}
	p.keys(path, t, x.kind, needed, allowed)
	x.from, x.to = p.validatorsOf(path+".from", t.From), p.validatorsOf(path+".to", t.To)
	p.twoEnds(path, x.from, x.to)
	x.text = cmp.Or(list(t.From), "validators") + verb + cmp.Or(list(t.To), "all validators") + p.deadline(path, t, 0, x)
	if x.until > p.duration && x.after <= p.duration {
		p.fail(path+".within", "the deadline of %v is after the scenario's duration of %v: run longer", x.until, p.duration)
	}
}

func (p *parser) latency(path string, t expectTable, x *expectation) {
	p.keys(path, t, x.kind, "that of percentile below", "after until from to reach")
	channels := []string{string(traffic.Votes), string(traffic.Proposals)}
	for _, c := range traffic.Channels {
		channels = append(channels, string(c))
	}
	x.channel = traffic.Channel(p.oneOf(path+".of", t.Of, channels...))
	// A kind stands for its first workload's channel, which a sweep may vary.
	if i := slices.IndexFunc(p.workloads, func(w traffic.Workload) bool { return string(w.Kind) == string(x.channel) }); i >= 0 {
		x.channel = p.workloads[i].Channel
	}
	if t.Reach != "" {
		if x.reach = p.oneOf(path+".reach", t.Reach, reachTwoThirds, reachAll); t.To != nil {
			p.fail(path+".to", "reach says whom a message must get to: remove to")
		}
	}
	x.percentile = withDefault(p, path+".percentile", t.Percentile, parsePercentile, 0)
	x.below = p.time(path+".below", t.Below, 0)
	x.after, x.until = p.time(path+".after", t.After, 0), p.time(path+".until", t.Until, p.duration)
	x.from, x.to = p.selection(path+".from", t.From), p.selection(path+".to", t.To)
	if !p.sends(x.channel) {
		p.fail(path+".of", "no workload sends on %s: name the kind of a workload, or the channel that it uses", x.channel)
	} else if x.until <= x.after {
		p.fail(path+".after", "after is not before %v, when the measurement ends: lower it", x.until)
	}
	x.text = fmt.Sprintf("p%g of %s latency", x.percentile, x.channel)
	if x.reach != "" {
		x.text = fmt.Sprintf("p%g of the time for %s to reach %s", x.percentile, x.channel, strings.ReplaceAll(x.reach, "-", " "))
	}
	if x.from != nil || x.to != nil {
		x.text += fmt.Sprintf(" from %s to %s", cmp.Or(list(t.From), "all"), cmp.Or(list(t.To), "all"))
	}
	x.text += fmt.Sprintf(" is below %v", x.below)
	if t.After != nil || t.Until != nil {
		x.text += fmt.Sprintf(" from t=%v to t=%v", x.after, x.until)
	}
}
