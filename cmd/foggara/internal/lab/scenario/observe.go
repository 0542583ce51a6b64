package scenario

import (
	"slices"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
)

// observation is the state of the network at one moment.
type observation struct {
	at      time.Duration
	set     []string
	running []string
	reaches map[pair]bool
	log     traffic.Survey
}

func (r *runner) observe() observation {
	r.mu.Lock()
	o := observation{at: time.Since(r.start), set: r.set, reaches: map[pair]bool{}}
	r.mu.Unlock()
	members := r.net.Members()
	for i, m := range members {
		n := m.Node()
		if n == nil {
			continue
		}
		o.running = append(o.running, m.Name())
		if i >= r.validators {
			continue
		}
		for _, other := range members[:r.validators] {
			o.reaches[pair{m.Name(), other.Name()}] = n.Broadcaster().IsValidatorReachable(other.Key())
		}
	}
	if r.sends(traffic.Log) {
		o.log = traffic.TakeSurvey(r.net)
	}
	return o
}

// record adds an observation to the result's time series.
func (r *runner) record(o observation) {
	point := report.Reachability{At: seconds(o.at)}
	for between := range pairs(o.set, o.set) {
		if point.Pairs++; o.reaches[between] {
			point.Reachable++
		}
	}
	r.result.Reachability = append(r.result.Reachability, point)
	if r.sends(traffic.Log) {
		lag := report.Lag{At: point.At, Records: map[string]uint64{}}
		for name := range o.log.Feeders {
			lag.Records[name] = o.log.Head - o.log.Logs[name].Applied
		}
		r.result.Lag = append(r.result.Lag, lag)
	}
}

// canDeliver reports whether a node may still get what a source has sent.
func (o observation) canDeliver(from source, to string) bool {
	if from.channel == traffic.Urgent || from.channel == traffic.Bulk {
		return o.reaches[pair{from.from, to}] && slices.Contains(o.running, to)
	}
	return slices.Contains(o.running, to)
}
