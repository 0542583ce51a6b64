package scenario

import (
	"maps"
	"slices"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
)

const (
	// Timers this late, and a tenth of a typical latency, bend the result.
	// An idle machine's are up to 1 ms late.
	noticeableDelayMs = 3
	// A sync belongs to the latency of a log, but one this slow means that the
	// nodes queue for the one disk that they share.
	slowSyncMs       = 25
	latencyWindows   = 60
	lateEventSeconds = 1
)

// conclude fills in the verdicts and figures, once every node has stopped.
func (r *runner) conclude() {
	result := &r.result
	result.Passed = true
	for _, c := range r.checks {
		v := c.verdict(r.deliveries[c.channel])
		result.Expectations, result.Passed = append(result.Expectations, v), result.Passed && v.Passed
	}
	for i, e := range result.Events {
		result.Passed = result.Passed && e.Error == ""
		if late := e.At - r.events[i].at.Seconds(); late > lateEventSeconds {
			r.warn("The %s at %v came %.1f s late.", e.Action, r.events[i].at, late)
		}
	}
	for _, channel := range []traffic.Channel{traffic.Urgent, traffic.Bulk, traffic.Log, traffic.Gossip} {
		if len(r.deliveries[channel]) > 0 {
			result.Latency = append(result.Latency, r.summarize(channel))
		} else if r.sends(channel) {
			r.warn("Nothing was delivered on %s.", channel)
		}
	}
	for i, n := range result.Nodes {
		result.Nodes[i].Drops = map[string]uint64{}
		maps.Copy(result.Nodes[i].Drops, r.drops[n.Name])
		if err := r.failures[n.Name]; err != nil {
			r.warn("A workload failed on %s: %v.", n.Name, err)
		}
	}
	delay := result.TimerDelayMs
	if delay > noticeableDelayMs && slices.ContainsFunc(result.Latency, func(l report.Latency) bool { return delay > l.P50Ms/10 }) {
		r.warn("The CPU, not only the links, set these latencies: timers ran up to %.0f ms late (p99). Use fewer nodes, lighter workloads, dht = false or an idle machine.", delay)
	}
	if result.SyncDelayMs > slowSyncMs {
		r.warn("The disk, not only the links, set the log's latency: a sync took up to %.0f ms (p90). Set TMPDIR to a faster disk, or to memory.", result.SyncDelayMs)
	}
}

func (r *runner) summarize(channel traffic.Channel) report.Latency {
	deliveries := r.deliveries[channel]
	sorted := latencies(deliveries, func(traffic.Delivery) bool { return true })
	width := max(pollEvery, (r.duration / latencyWindows).Round(pollEvery))
	l := report.Latency{Channel: string(channel), Deliveries: len(sorted), WindowSeconds: seconds(width)}
	for p := range 101 {
		l.Percentiles = append(l.Percentiles, milliseconds(traffic.Percentile(sorted, float64(p))))
	}
	l.MinMs, l.P50Ms, l.P90Ms, l.P99Ms, l.MaxMs = l.Percentiles[0], l.Percentiles[50], l.Percentiles[90], l.Percentiles[99], l.Percentiles[100]

	windows := map[time.Duration][]time.Duration{}
	for _, d := range deliveries {
		at := d.Sent.Truncate(width)
		windows[at] = append(windows[at], d.Latency)
		l.Bytes += uint64(d.Size)
	}
	for _, at := range slices.Sorted(maps.Keys(windows)) {
		window := windows[at]
		slices.Sort(window)
		l.Windows = append(l.Windows, report.Window{
			At: seconds(at), Deliveries: len(window),
			P50Ms: milliseconds(traffic.Percentile(window, 50)), P99Ms: milliseconds(traffic.Percentile(window, 99)),
		})
	}
	return l
}

// latencies returns, sorted, those of the deliveries that keep accepts.
func latencies(deliveries []traffic.Delivery, keep func(traffic.Delivery) bool) []time.Duration {
	var out []time.Duration
	for _, d := range deliveries {
		if keep(d) {
			out = append(out, d.Latency)
		}
	}
	slices.Sort(out)
	return out
}

func seconds(d time.Duration) float64      { return float64(d.Milliseconds()) / 1e3 }
func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1e3 }
