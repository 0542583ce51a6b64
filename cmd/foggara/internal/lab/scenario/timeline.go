package scenario

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/internal/wait"
)

// play carries out the events in order. One that is slow delays the next.
func (r *runner) play(ctx context.Context) {
	for i, e := range r.events {
		if !wait.Sleep(ctx, time.Until(r.start.Add(e.at))) {
			return
		}
		if i == 0 {
			r.noteTree()
		}
		played := report.Event{At: seconds(time.Since(r.start)), Action: e.action}
		if err := r.apply(ctx, &e); err != nil {
			played.Error = err.Error()
		}
		played.Detail = e.label
		r.OnEvent(strings.TrimSpace(fmt.Sprintf("%.1f s: %s %s %s", played.At, e.action, e.label, played.Error)))
		r.mu.Lock()
		r.result.Events = append(r.result.Events, played)
		r.mu.Unlock()
	}
}

// apply plays one event, and names in its label the nodes that it chose.
func (r *runner) apply(ctx context.Context, e *event) error {
	var err error
	switch e.action {
	case doPartition:
		return r.net.Partition(e.groups...)
	case doHeal:
		r.net.Heal()
	case doCut:
		for between := range pairs(e.from, e.to) {
			err = errors.Join(err, r.net.Cut(between.from, between.to))
		}
	case doCrash:
		if e.nodes[0] == relay {
			name, fed := r.busiestRelay()
			if fed == 0 {
				return errors.New("the writer feeds every node itself: lower fanout, or add followers")
			}
			e.nodes, e.label = []string{name}, fmt.Sprintf("%s, a relay that fed %d", name, fed)
		}
		r.crashed = append(r.crashed, e.nodes...)
		return r.net.Crash(e.nodes...)
	case doRestart:
		if e.nodes == nil {
			e.nodes, e.label = slices.Clone(r.crashed), list(r.crashed)
		}
		r.crashed = slices.DeleteFunc(r.crashed, func(name string) bool { return slices.Contains(e.nodes, name) })
		return r.net.Restart(ctx, e.nodes...)
	case doJoin:
		return r.net.Start(ctx, e.nodes...)
	case doValidators:
		r.mu.Lock()
		r.set = e.nodes
		r.mu.Unlock()
		return r.net.SetValidators(e.nodes...)
	case doLink:
		for between := range pairs(e.from, e.to) {
			for _, way := range []pair{between, {between.to, between.from}} {
				r.links[way] = e.change.apply(r.links[way])
				err = errors.Join(err, r.net.SetLink(way.from, way.to, r.links[way]))
			}
		}
		if e.bandwidth > 0 {
			for _, name := range e.from {
				err = errors.Join(err, r.net.SetBandwidth(name, e.bandwidth))
			}
		}
	}
	return err
}

// pairs yields every ordered pair of different nodes.
func pairs(from, to []string) func(yield func(pair) bool) {
	return func(yield func(pair) bool) {
		for _, a := range from {
			for _, b := range to {
				if a != b && !yield(pair{a, b}) {
					return
				}
			}
		}
	}
}

func (r *runner) busiestRelay() (name string, most int) {
	survey := traffic.TakeSurvey(r.net)
	fed := map[string]int{}
	for _, feeder := range survey.Feeders {
		fed[feeder]++
	}
	for _, candidate := range r.nodes {
		if _, follows := survey.Feeders[candidate]; follows && fed[candidate] > most {
			name, most = candidate, fed[candidate]
		}
	}
	return name, most
}

// noteTree adds the cascade tree to the result, unless it has not changed.
func (r *runner) noteTree() {
	if !r.sends(traffic.Log) {
		return
	}
	survey := traffic.TakeSurvey(r.net)
	r.mu.Lock()
	defer r.mu.Unlock()
	if trees := r.result.Trees; len(trees) == 0 || !maps.Equal(trees[len(trees)-1].Feeders, survey.Feeders) {
		r.result.Trees = append(trees, report.Tree{At: seconds(time.Since(r.start)), Writer: survey.Writer, Feeders: survey.Feeders})
	}
}
