// Package live is what a user sees of a running testnet, and how other
// commands break it: sample traffic, a status display, and the fault socket.
package live

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/protocols/broadcast"
	"github.com/foggara/foggara/testnet"
)

// Config says how to show a testnet.
type Config struct {
	// Dir is the testnet's directory, where the fault socket goes.
	Dir string
	// Idle makes no traffic and consumes none.
	Idle bool
	Out  io.Writer
	// Size, if set, returns the terminal's size, and the table is redrawn in place.
	Size func() (width, height int)
	// JSON prints one object per line.
	JSON bool
	// Ready is called once faults are served, before anything is shown.
	Ready func() error
}

var sampleLoad = []traffic.Workload{
	{Kind: traffic.Votes, Channel: traffic.Urgent, Every: 100 * time.Millisecond, Size: 200},
	{Kind: traffic.Appends, Channel: traffic.Log, Every: 200 * time.Millisecond, Size: 100},
}

// Run shows the testnet and serves faults until ctx ends.
func Run(ctx context.Context, net *testnet.Net, cfg Config) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	notices := make(chan notice, 64)
	notify := func(n notice) {
		select {
		case notices <- n:
		case <-ctx.Done():
		}
	}
	stop, err := serveFaults(net, cfg.Dir, func(f Fault) { notify(notice{Event: "fault", Text: f.String()}) })
	if err != nil {
		return err
	}
	defer stop()
	defer cancel() // first, so that no fault waits to be shown
	if err := cfg.Ready(); err != nil {
		return err
	}

	m := &meter{net: net, start: time.Now(), last: time.Now(), latencies: map[string][]time.Duration{}}
	if !cfg.Idle {
		traffic.Start(net, traffic.Config{
			Workloads: sampleLoad,
			Observer:  m,
			OnForeign: func(to string, message broadcast.Received) { notify(foreign(net, to, message)) },
			OnError: func(name string, err error) {
				if _, repeated := m.failed.LoadOrStore(name, true); !repeated {
					notify(notice{Event: "error", Node: name, Text: name + ": " + err.Error()})
				}
			},
		})
	}

	d := &display{Config: cfg}
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for err == nil {
		select {
		case n := <-notices:
			err = d.notice(n)
		case <-tick.C:
			err = d.status(m.take())
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

// meter turns deliveries into a status a second.
type meter struct {
	net         *testnet.Net
	start, last time.Time
	failed      sync.Map // nodes whose first error has been shown

	mu        sync.Mutex
	latencies map[string][]time.Duration
}

// add counts votes at a validator, and records at a follower.
func (*meter) Sent(traffic.Sample)            {}
func (*meter) Refused(traffic.Sample, string) {}
func (*meter) Skipped(traffic.Channel)        {}

func (m *meter) Delivered(d traffic.Delivery) {
	if d.Channel == traffic.Log && !m.net.Member(d.To).Key().IsZero() {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// The bound matters only while nobody reads the output.
	if len(m.latencies[d.To]) < 1<<16 {
		m.latencies[d.To] = append(m.latencies[d.To], d.Latency)
	}
}

type status struct {
	Event   string       `json:"event"`
	Seconds float64      `json:"seconds"`
	Writer  string       `json:"writer"`
	Nodes   []nodeStatus `json:"nodes"`
}

type nodeStatus struct {
	Name      string  `json:"name"`
	PeerID    string  `json:"peerId"`
	Running   bool    `json:"running"`
	Peers     int     `json:"peers"`
	Reachable int     `json:"reachableValidators"`
	Others    int     `json:"otherValidators"`
	Rate      float64 `json:"messagesPerSecond"`
	LatencyMs float64 `json:"latencyMs"`
	Feeder    string  `json:"feeder"`
	Applied   uint64  `json:"applied"`
	Lag       uint64  `json:"lag"`
}

func (m *meter) take() status {
	m.mu.Lock()
	latencies, elapsed := m.latencies, time.Since(m.last)
	m.latencies, m.last = map[string][]time.Duration{}, time.Now()
	m.mu.Unlock()

	survey := traffic.TakeSurvey(m.net)
	s := status{Event: "status", Seconds: time.Since(m.start).Seconds(), Writer: survey.Writer}
	for _, member := range m.net.Members() {
		row := nodeStatus{Name: member.Name(), PeerID: member.ID().String()}
		if n := member.Node(); n != nil {
			row.Running, row.Peers = true, len(n.Membership().Members())
			if set := n.Broadcaster().Targets(); slices.Contains(set, member.Key()) {
				row.Reachable, row.Others = n.Broadcaster().ReachableValidatorCount(set), len(set)-1
			}
			if recent := latencies[row.Name]; len(recent) > 0 {
				slices.Sort(recent)
				row.Rate = float64(len(recent)) / elapsed.Seconds()
				row.LatencyMs = traffic.Percentile(recent, 50).Seconds() * 1e3
			}
			row.Feeder, row.Applied = survey.Feeders[row.Name], survey.Logs[row.Name].Applied
			row.Lag = survey.Head - row.Applied
		}
		s.Nodes = append(s.Nodes, row)
	}
	return s
}
