package scenario

import (
	"maps"
	"slices"
	"time"

	"github.com/foggara/foggara/cmd/foggara/internal/lab/report"
	"github.com/foggara/foggara/cmd/foggara/internal/lab/traffic"
)

const (
	// Timers that are later than a tenth of the links' latency bend the result. An
	// idle machine's are up to 1 ms late, and past the upper bound it is overloaded.
	leastNoticeable, mostTolerable = 3 * time.Millisecond, 10 * time.Millisecond
	// A sync belongs to the latency of a log, but one this slow means that the
	// nodes queue for the one disk that they share.
	slowSyncMs       = 25
	latencyWindows   = 60
	lateEventSeconds = 1
)

// conclude fills in the verdicts and figures, once every node has stopped.
func (r *runner) conclude() {
	result := &r.result
	for _, c := range r.checks {
		result.Expectations = append(result.Expectations, c.verdict(r.ledger, r.weight))
	}
	result.Passed = !slices.ContainsFunc(result.Expectations, func(v report.Verdict) bool { return !v.Passed })
	for i, e := range result.Events {
		result.Passed = result.Passed && e.Error == ""
		if late := e.At - r.events[i].at.Seconds(); late > lateEventSeconds {
			r.warn("The %s at %v came %.1f s late.", e.Action, r.events[i].at, late)
		}
	}
	for _, channel := range traffic.Channels {
		if !r.sends(channel) {
			continue
		}
		all := r.ledger.latencies(channel, func(*message, string) bool { return true })
		result.Reach = append(result.Reach, r.reach(channel, all))
		if len(arrived(all)) > 0 {
			result.Latency = append(result.Latency, r.summarize(channel, all))
		} else {
			r.warn("Nothing was delivered on %s.", channel)
		}
		if skipped := r.ledger.skipped[channel]; skipped > 0 {
			r.warn("Senders on %s were too slow for %d of their rounds, so the load was lighter than the file says.", channel, skipped)
		}
	}
	for i, n := range result.Nodes {
		result.Nodes[i].Drops = map[string]uint64{}
		maps.Copy(result.Nodes[i].Drops, r.drops[n.Name])
		if err := r.failures[n.Name]; err != nil {
			r.warn("A workload failed on %s: %v.", n.Name, err)
		}
	}
	if result.TimerDelayMs > milliseconds(r.tolerableDelay()) {
		r.warn("The CPU, not only the links, set these latencies: timers ran up to %.0f ms late (p99). Use --virtual, or fewer nodes, lighter workloads, dht = false or an idle machine.", result.TimerDelayMs)
	}
	if result.SyncDelayMs > slowSyncMs {
		r.warn("The disk, not only the links, set the log's latency: a sync took up to %.0f ms (p90). Set TMPDIR to a faster disk, or to memory.", result.SyncDelayMs)
	}
}

// tolerableDelay goes by the file alone: any measured latency grows with the delay that it would excuse.
func (s *Scenario) tolerableDelay() time.Duration {
	latencies := []time.Duration{}
	for between := range pairs(s.nodes, s.nodes) {
		latencies = append(latencies, s.links[between].Latency)
	}
	if len(latencies) == 0 {
		return leastNoticeable
	}
	slices.Sort(latencies)
	return min(max(traffic.Percentile(latencies, 50)/10, leastNoticeable), mostTolerable)
}

func (r *runner) reach(channel traffic.Channel, all []time.Duration) report.Reach {
	messages := r.ledger.messages[channel]
	reach := report.Reach{Channel: string(channel), Messages: len(messages), Due: len(all), Missing: len(all) - len(arrived(all))}
	reach.MissingShare = float64(reach.Missing) / float64(max(1, reach.Due))
	var twoThirds, everyone []time.Duration
	for _, m := range messages {
		twoThirds, everyone = append(twoThirds, r.ledger.untilTwoThirds(m, r.weight)), append(everyone, m.untilAll())
		if m.versions[0] && m.versions[1] {
			reach.Conflicting++
		}
		if len(messages) <= maxListed {
			reach.Each = append(reach.Each, report.Message{
				At: seconds(m.Sent), From: m.From, TwoThirdsMs: finite(twoThirds[len(twoThirds)-1]), AllMs: finite(everyone[len(everyone)-1]),
			})
		}
	}
	reach.TwoThirds, reach.All = spread(twoThirds), spread(everyone)
	return reach
}

func spread(times []time.Duration) report.Times {
	if len(times) == 0 {
		return report.Times{}
	}
	slices.Sort(times)
	at := func(p float64) *float64 { return finite(traffic.Percentile(times, p)) }
	return report.Times{P50Ms: at(50), P90Ms: at(90), P99Ms: at(99), MaxMs: at(100), Never: len(times) - len(arrived(times))}
}

func finite(d time.Duration) *float64 {
	if d == never {
		return nil
	}
	return new(milliseconds(d))
}

func (r *runner) summarize(channel traffic.Channel, all []time.Duration) report.Latency {
	sorted := arrived(all)
	width := max(pollEvery, (r.duration / latencyWindows).Round(pollEvery))
	l := report.Latency{Channel: string(channel), Deliveries: len(sorted), Missing: len(all) - len(sorted), WindowSeconds: seconds(width)}
	for p := range 101 {
		l.Percentiles = append(l.Percentiles, milliseconds(traffic.Percentile(sorted, float64(p))))
	}
	l.MinMs, l.P50Ms, l.P90Ms, l.P99Ms, l.MaxMs = l.Percentiles[0], l.Percentiles[50], l.Percentiles[90], l.Percentiles[99], l.Percentiles[100]

	windows := map[time.Duration][]time.Duration{}
	for _, m := range r.ledger.messages[channel] {
		for _, latency := range m.row {
			if at := m.Sent.Truncate(width); latency >= 0 {
				windows[at] = append(windows[at], latency)
				l.Bytes += uint64(m.Size)
			}
		}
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

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1e3 }
func milliseconds(d time.Duration) float64 {
	return float64(d.Round(time.Microsecond).Microseconds()) / 1e3
}
