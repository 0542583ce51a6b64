package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
	"github.com/foggara/foggara/internal/simlink"
	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

const (
	// startLimit is how long the nodes get to connect before the workloads start.
	startLimit = 2 * time.Minute
	// settleTime lets the streams of the newest peerings open, so that the first round is like the others.
	settleTime = time.Second
	// pollEvery is how finely reachability and convergence are timed.
	pollEvery = 100 * time.Millisecond
	// maxPoints bounds a time series in the result.
	maxPoints = 400
	// After the workloads the run waits for what is still on its way. It gives up
	// when nothing has come for quietTime beyond what a transfer may take, and
	// fails at drainLimit.
	quietTime, drainLimit = 10 * time.Second, 10 * time.Minute
)

// Options say where a run keeps its homes, and whom it tells how it goes.
type Options struct {
	// Dir is an empty directory. The homes are on disk, so that a node that restarts still has its log.
	Dir string
	// OnEvent gets a line for each thing that happens, and OnStatus one that replaces the last.
	OnEvent, OnStatus func(line string)
}

// runner is one run of a scenario.
type runner struct {
	*Scenario
	Options
	net       *testnet.Net
	start     time.Time
	links     map[pair]testnet.Link // as the timeline has left them
	checks    []*check
	ledger    *ledger
	uploads   map[string]*upload
	tamperers map[string]*tamper.Tamperer // of the faulty nodes

	mu       sync.Mutex // guards the rest
	result   report.Result
	set      []string
	crashed  []string
	failures map[string]error // the first of each node
	drops    map[string]map[string]uint64
}

// Run plays the scenario on the clock it finds, real or synctest's. Expectations
// that fail are in the result; an error means that there is no result.
func (s *Scenario) Run(ctx context.Context, options Options) (_ *report.Result, err error) {
	r := &runner{
		Scenario: s, Options: options, links: maps.Clone(s.links), set: s.set,
		uploads: map[string]*upload{}, tamperers: map[string]*tamper.Tamperer{},
		failures: map[string]error{}, drops: map[string]map[string]uint64{},
		result: report.Result{
			About: s.About(), Seed: s.seed, Plan: s.Plan(), Settings: s.settingGroups(),
			Warnings: []string{}, Expectations: []report.Verdict{}, Events: []report.Event{},
			Latency: []report.Latency{}, Reach: []report.Reach{}, Lag: []report.Lag{}, Trees: []report.Tree{},
		},
	}
	r.ledger = newLedger(s.nodes, r.audience)
	for _, name := range s.nodes {
		r.uploads[name] = &upload{bytes: map[protocol.ID]uint64{}}
		if r.behaviours(name) != nil {
			r.tamperers[name] = tamper.New()
			defer r.tamperers[name].Close()
		}
	}
	r.net, err = testnet.New(testnet.Config{
		Validators: s.validators, Followers: s.followers, Set: s.set, Weights: s.weights, Sentries: s.sentries, Hidden: s.hidden,
		Dir: options.Dir, Seed: s.seed, Configure: r.configure,
	})
	if err != nil {
		return nil, err
	}
	if err = r.connect(ctx); err == nil {
		err = r.measure(ctx)
	}
	if err = errors.Join(err, r.net.Close()); err != nil {
		return nil, err
	}
	r.conclude()
	return &r.result, nil
}

func (r *runner) configure(name string, cfg *node.Config) {
	cfg.Cascade.MaxFollowers, cfg.NoDHT = r.fanout, !r.dht
	cfg.Libp2p = append(cfg.Libp2p, libp2p.BandwidthReporter(r.uploads[name]))
	if t := r.tamperers[name]; t != nil {
		cfg.Libp2p = append(cfg.Libp2p, t.Option())
	}
}

// audience leaves out the nodes that are down now, or were faulty when the sample was sent.
func (r *runner) audience(s traffic.Sample) (set []string, due func(string) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.set, func(name string) bool {
		return r.net.Node(name) != nil && traffic.FaultOf(r.faults, name, s.Sent).Does == ""
	}
}

func (s *Scenario) behaviours(name string) (all []string) {
	for _, f := range s.faults {
		if slices.Contains(f.Nodes, name) {
			all = append(all, string(f.Does))
		}
	}
	return all
}

// misbehave has a faulty node's streams follow its faults.
func (r *runner) misbehave(ctx context.Context, m *testnet.Member, _ *node.Node) {
	t := r.tamperers[m.Name()]
	for t != nil {
		now, next := time.Since(r.start), never
		t.Set(traffic.FaultOf(r.faults, m.Name(), now).Relaying())
		for _, f := range r.faults {
			for _, change := range []time.Duration{f.Start, f.Stop} {
				if change > now && slices.Contains(f.Nodes, m.Name()) {
					next = min(next, change)
				}
			}
		}
		if next == never || !wait.Sleep(ctx, next-now) {
			return
		}
	}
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
	for _, m := range r.net.Members() {
		err = errors.Join(err, r.writeSettings(m.Name(), m.Home()))
	}
	if err != nil {
		return err
	}
	r.OnStatus(fmt.Sprintf("connecting %d nodes", len(r.nodes)))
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
	wait.Sleep(ctx, settleTime)
	return ctx.Err()
}

// measure runs the workloads and the timeline, and watches until all is known.
func (r *runner) measure(ctx context.Context) error {
	r.OnEvent(fmt.Sprintf("connected in %.1f s", r.result.StartupSeconds))
	for _, x := range r.expectations {
		r.checks = append(r.checks, newCheck(x))
	}
	r.net.Go(r.countDrops)
	r.start = traffic.Start(r.net, traffic.Config{Observer: r.ledger, Workloads: r.workloads, Faults: r.faults, OnError: r.failed})
	r.net.Go(r.misbehave)
	before := map[string]testnet.Traffic{}
	if early := time.Until(r.start); early > 0 {
		wait.Sleep(ctx, early-time.Millisecond)
	}
	for _, m := range r.net.Members() {
		before[m.Name()] = m.Traffic()
		r.uploads[m.Name()].take()
	}
	wait.Sleep(ctx, time.Until(r.start))

	var wg sync.WaitGroup
	var timerDelay, syncDelay time.Duration
	played := make(chan struct{})
	wg.Go(func() {
		defer close(played)
		r.play(ctx)
	})
	wg.Go(func() { timerDelay = probeTimers(ctx, r.start, r.start.Add(r.duration)) })
	if r.sends(traffic.Log) {
		wg.Go(func() {
			var err error
			if syncDelay, err = probeDisk(ctx, r.start.Add(r.duration), r.Dir); err != nil {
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
			Weight: r.weights[m.Name()], Faulty: list(r.behaviours(m.Name())), Upload: r.uploads[m.Name()].take(),
			SentBytes: now.SentBytes - then.SentBytes, ReceivedBytes: now.ReceivedBytes - then.ReceivedBytes,
			LostPackets: now.LostPackets - then.LostPackets, CutPackets: now.CutPackets - then.CutPackets,
		})
	}
	return ctx.Err()
}

func (r *runner) watch(ctx context.Context, played <-chan struct{}) {
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	var nextPoint, lastProgress time.Duration
	delivered := 0
	for {
		now := r.observe()
		if now.at >= nextPoint {
			r.record(now)
			nextPoint += max(pollEvery, max(r.duration, now.at)/maxPoints)
		}
		decided := played == nil
		for _, c := range r.checks {
			decided = c.observe(now) && decided
		}
		if now.at < r.duration {
			r.OnStatus(fmt.Sprintf("%.1f of %g s", now.at.Seconds(), r.duration.Seconds()))
		} else {
			r.OnStatus(fmt.Sprintf("%.1f s: waiting for the last deliveries", now.at.Seconds()))
			count, pending := r.ledger.progress(now.canDeliver)
			if count > delivered || lastProgress == 0 {
				delivered, lastProgress = count, now.at
			}
			if decided && (!pending || now.at-lastProgress >= r.patience()) {
				return
			}
			if decided && now.at >= r.duration+drainLimit {
				r.failDrain()
				return
			}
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

// patience is how long the run waits for a delivery: twice what the slowest
// link needs to carry each workload's round, and the longest delay of a fault.
func (s *Scenario) patience() time.Duration {
	slowest := simlink.DefaultBandwidth
	for _, bandwidth := range s.bandwidth {
		slowest = min(slowest, cmp.Or(bandwidth, slowest))
	}
	for _, e := range s.events {
		slowest = min(slowest, cmp.Or(e.bandwidth, slowest))
	}
	patience := quietTime
	for _, w := range s.workloads {
		patience += time.Duration(min(2*8*float64(w.Size*len(s.nodes))/float64(slowest), drainLimit.Seconds()) * float64(time.Second))
	}
	for _, f := range s.faults {
		patience += f.By
	}
	return patience
}

func (r *runner) failDrain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Expectations = append(r.result.Expectations, report.Verdict{
		Expected: fmt.Sprintf("what was sent arrives within %v of the end", drainLimit),
		Observed: "deliveries were still on their way: the workloads exceed what the links or this machine carry",
	})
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
