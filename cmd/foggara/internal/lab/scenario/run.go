package scenario

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

const (
	// startLimit is how long the nodes get to connect before the workloads start.
	startLimit = 2 * time.Minute
	// pollEvery is how finely reachability and convergence are timed.
	pollEvery = 100 * time.Millisecond
	// maxPoints bounds a time series in the result.
	maxPoints = 400
	// The run goes on after the workloads until no delivery has come for
	// quietTime, lest the slowest ones be left out of the percentiles.
	quietTime, drainLimit = time.Second, 10 * time.Second
)

// runner is one run of a scenario.
type runner struct {
	*Scenario
	net      *testnet.Net
	dir      string
	progress func(string)
	start    time.Time
	links    map[pair]testnet.Link // as the timeline has left them
	checks   []*check

	mu           sync.Mutex // guards the rest
	result       report.Result
	set          []string
	crashed      []string
	deliveries   map[traffic.Channel][]traffic.Delivery
	lastDelivery time.Time
	failures     map[string]error // the first of each node
	drops        map[string]map[string]uint64
}

// Run plays the scenario on the clock it finds, real or synctest's, and tells
// progress what happens. Expectations that fail are in the result; an error
// means that there is no result.
func (s *Scenario) Run(ctx context.Context, progress func(line string)) (*report.Result, error) {
	// Homes on disk, so that a node that restarts still has its log.
	dir, err := os.MkdirTemp("", "foggara-scenario-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	net, err := testnet.New(testnet.Config{
		Validators: s.validators, Followers: s.followers, Set: s.set, Dir: dir, Seed: s.seed,
		Configure: func(_ string, cfg *node.Config) { cfg.Cascade.MaxFollowers, cfg.NoDHT = s.fanout, !s.dht },
	})
	if err != nil {
		return nil, err
	}
	r := &runner{
		Scenario: s, net: net, dir: dir, progress: progress, links: maps.Clone(s.links), set: s.set,
		deliveries: map[traffic.Channel][]traffic.Delivery{},
		failures:   map[string]error{},
		drops:      map[string]map[string]uint64{},
		result: report.Result{
			Version: report.Version, Name: s.name, Description: s.description, Seed: s.seed,
			Warnings: []string{}, Expectations: []report.Verdict{}, Events: []report.Event{},
			Latency: []report.Latency{}, Lag: []report.Lag{}, Trees: []report.Tree{},
		},
	}
	if err = r.connect(ctx); err == nil {
		err = r.measure(ctx)
	}
	if err = errors.Join(err, net.Close()); err != nil {
		return nil, err
	}
	r.conclude()
	return &r.result, nil
}

func (r *runner) connect(ctx context.Context) error {
	began := time.Now()
	var err error
	for between, link := range r.links {
		err = errors.Join(err, r.net.SetLink(between.from, between.to, link))
	}
	for name, bandwidth := range r.bandwidth {
		err = errors.Join(err, r.net.SetBandwidth(name, bandwidth))
	}
	if err != nil {
		return err
	}
	first := slices.DeleteFunc(slices.Clone(r.nodes), func(name string) bool { return r.late[name] })
	if err := r.net.Start(ctx, first...); err != nil {
		return err
	}
	limited, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	if err := r.net.Wait(limited); err != nil && ctx.Err() == nil {
		return fmt.Errorf("the nodes did not connect in %v (%w): start with better links, and worsen them in a link event", startLimit, err)
	}
	r.result.StartupSeconds = seconds(time.Since(began))
	return ctx.Err()
}

// measure runs the workloads and the timeline, and watches until all is known.
func (r *runner) measure(ctx context.Context) error {
	r.progress(fmt.Sprintf("connected in %.1f s", r.result.StartupSeconds))
	before := map[string]testnet.Traffic{}
	for _, m := range r.net.Members() {
		before[m.Name()] = m.Traffic()
	}
	for _, x := range r.expectations {
		r.checks = append(r.checks, newCheck(x))
	}
	r.net.Go(r.countDrops)
	r.start = traffic.Start(r.net, traffic.Config{Workloads: r.workloads, OnDelivery: r.delivered, OnError: r.failed})

	var wg sync.WaitGroup
	var timerDelay, syncDelay time.Duration
	played := make(chan struct{})
	wg.Go(func() {
		defer close(played)
		r.play(ctx)
	})
	wg.Go(func() { timerDelay = probeTimers(ctx, r.start.Add(r.duration)) })
	if r.sends(traffic.Log) {
		wg.Go(func() {
			var err error
			if syncDelay, err = probeDisk(ctx, r.start.Add(r.duration), r.dir); err != nil {
				r.warn("The disk under the nodes failed: %v.", err)
			}
		})
	}
	r.watch(ctx, played)
	wg.Wait()

	r.result.Seconds = seconds(time.Since(r.start))
	r.result.TimerDelayMs, r.result.SyncDelayMs = milliseconds(timerDelay), milliseconds(syncDelay)
	r.noteTree()
	for _, m := range r.net.Members() {
		now, then := m.Traffic(), before[m.Name()]
		r.result.Nodes = append(r.result.Nodes, report.Node{
			Name: m.Name(), Region: r.region[m.Name()], PeerID: m.ID().String(),
			SentBytes: now.SentBytes - then.SentBytes, ReceivedBytes: now.ReceivedBytes - then.ReceivedBytes,
			LostPackets: now.LostPackets - then.LostPackets, CutPackets: now.CutPackets - then.CutPackets,
		})
	}
	return ctx.Err()
}

func (r *runner) watch(ctx context.Context, played <-chan struct{}) {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	var nextPoint time.Duration
	for {
		now := r.observe()
		if now.at >= nextPoint {
			r.record(now)
			nextPoint += max(pollEvery, max(r.duration, now.at)/maxPoints)
		}
		decided := true
		for _, c := range r.checks {
			decided = c.observe(now) && decided
		}
		r.mu.Lock()
		quiet := time.Since(r.lastDelivery) >= quietTime
		r.mu.Unlock()
		if decided && played == nil && now.at >= r.duration && (quiet || now.at >= r.duration+drainLimit) {
			if !quiet {
				r.warn("Deliveries were still arriving when the run ended, so the slowest are missing from the latencies: the workloads exceed what the links or this machine carry.")
			}
			return
		}
		select {
		case <-poll.C:
		case <-played:
			played = nil
		case <-ctx.Done():
			return
		}
	}
}

func (r *runner) delivered(d traffic.Delivery) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deliveries[d.Channel] = append(r.deliveries[d.Channel], d)
	r.lastDelivery = time.Now()
}

func (r *runner) failed(name string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failures[name] == nil {
		r.failures[name] = err
	}
}

func (r *runner) warn(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Warnings = append(r.result.Warnings, fmt.Sprintf(format, args...))
}

// countDrops adds up a node's drops over its runs, since each starts from zero.
func (r *runner) countDrops(ctx context.Context, m *testnet.Member, n *node.Node) {
	<-ctx.Done()
	drops := n.Broadcaster().Stats().Drops
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.drops[m.Name()] == nil {
		r.drops[m.Name()] = map[string]uint64{}
	}
	for reason, count := range drops {
		if count > 0 {
			r.drops[m.Name()][reason.String()] += count
		}
	}
}
