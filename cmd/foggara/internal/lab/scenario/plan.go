package scenario

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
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

	if s.hidden != nil {
		add("behind %d sentries each: %s", s.sentries, list(s.hidden))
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
		add("%s on %s from %v to %v: %d bytes every %v", w.Kind, w.Channel, w.Start, w.Stop, w.Size, w.Every)
		if w.From != nil {
			lines[len(lines)-1] += ", sent by " + list(w.From)
		}
	}
	for _, node := range s.nodes {
		if s.weights[node] > 0 {
			add("weight of %s: %d", node, s.weights[node])
		}
	}
	for _, group := range s.settingGroups() {
		add("settings of %s: %s", list(group.Nodes), list(group.Lines))
	}
	for _, f := range s.faults {
		add("faulty from %v to %v (%s): %s", f.Start, min(f.Stop, s.duration), f.Does, cmp.Or(list(f.Nodes), "nobody"))
	}
	for _, e := range s.events {
		add("at %v: %s %s", e.at, e.action, e.label)
	}
	for _, x := range s.expectations {
		add("expect: %s", x.text)
	}
	return lines
}

// settingGroups lists each set of settings once, with the nodes that have it.
func (s *Scenario) settingGroups() []report.Settings {
	groups := []report.Settings{}
	for _, node := range s.nodes {
		lines := s.settings[node]
		if i := slices.IndexFunc(groups, func(g report.Settings) bool { return slices.Equal(g.Lines, lines) }); i >= 0 {
			groups[i].Nodes = append(groups[i].Nodes, node)
		} else if len(lines) > 0 {
			groups = append(groups, report.Settings{Nodes: []string{node}, Lines: lines})
		}
	}
	return groups
}

// About returns what a result says of its origin, but for the clock and the program.
func (s *Scenario) About() report.About {
	return report.About{Version: report.Version, Name: s.name, Description: s.description, Scenario: s.source.Text, Files: s.source.Files}
}

// Seed returns the seed of the run.
func (s *Scenario) Seed() uint64 { return s.seed }

// Identity is equal for two runs exactly if they are the same experiment with the same seed.
func (s *Scenario) Identity() string { return s.identity }

// Memory estimates the bytes that the run needs: for each node, for each pair
// that may connect, and for the copies of the largest message.
func (s *Scenario) Memory() int64 {
	nodes, connected := int64(len(s.nodes)), int64(s.validators)
	if s.dht {
		connected = nodes
	}
	return 64<<20 + nodes*(4<<20+4*int64(s.largest())) + connected*connected*300<<10
}

func (s *Scenario) largest() (size int) {
	for _, w := range s.workloads {
		size = max(size, w.Size)
	}
	return size
}
