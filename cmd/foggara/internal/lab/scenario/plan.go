package scenario

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/foggara/foggara/internal/simlink"
)

// String says in one line what will run.
func (s *Scenario) String() string {
	return fmt.Sprintf("%s: %d validators and %d followers for %v", s.name, s.validators, s.followers, s.duration)
}

// Plan returns the scenario in words, with its defaults filled in.
func (s *Scenario) Plan() []string {
	lines := []string{s.String(), "first validator set: " + list(s.set)}
	add := func(format string, args ...any) {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf(format, args...)))
	}

	var regions []string
	nodes := map[string][]string{}
	for _, node := range s.nodes {
		region := cmp.Or(s.region[node], "no region")
		if nodes[region] == nil {
			regions = append(regions, region)
		}
		nodes[region] = append(nodes[region], node)
	}
	for _, from := range regions {
		bandwidth := cmp.Or(s.bandwidth[nodes[from][0]], simlink.DefaultBandwidth)
		add("nodes in %s: %s, with %g Mbit/s each", from, list(nodes[from]), float64(bandwidth)/1e6)
		for _, to := range regions {
			l := s.links[pair{nodes[from][0], nodes[to][0]}]
			add("link from %s to %s: latency %v, jitter %v, loss %.4g%%", from, to, l.Latency, l.Jitter, 100*l.Loss)
		}
	}
	for _, w := range s.workloads {
		add("%s from %v to %v: %d bytes every %v", w.Kind, w.Start, w.Stop, w.Size, w.Every)
		if w.From != nil {
			lines[len(lines)-1] += ", sent by " + list(w.From)
		}
	}
	for _, e := range s.events {
		add("at %v: %s %s", e.at, e.action, e.label)
	}
	for _, x := range s.expectations {
		add("expect: %s", x.text)
	}
	return lines
}
