package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/foggara/foggara/testnet"
)

// pair is one direction between two members.
type pair struct{ from, to string }

// faults breaks the network at random, and remembers since when each part is broken.
// What it does depends on the seed alone.
type faults struct {
	*soak
	rng       *rand.Rand
	workloads *workloads

	names, validators, set []string
	crashed, started, left map[string]time.Time
	cut                    map[pair]time.Time
}

func newFaults(s *soak, w *workloads) *faults {
	f := &faults{
		soak: s, rng: s.rand("faults"), workloads: w,
		crashed: map[string]time.Time{}, started: map[string]time.Time{}, left: map[string]time.Time{}, cut: map[pair]time.Time{},
	}
	for _, member := range s.net.Members() {
		f.names = append(f.names, member.Name())
		if !member.Key().IsZero() {
			f.validators = append(f.validators, member.Name())
		}
	}
	f.set = f.validators
	return f
}

type fault struct {
	feature
	possible bool
	strike   func()
}

func (f *faults) step() {
	// Some faults strike in the middle of the recovery from the one before.
	if f.rng.IntN(3) == 0 {
		time.Sleep(between(f.rng, 0, 500*time.Millisecond))
	} else {
		time.Sleep(between(f.rng, 0, 5*time.Second))
	}
	synctest.Wait()
	f.checkDowns()

	order := f.shuffled(f.names)
	a, b := order[0], order[1]
	choices := []fault{
		{withCrashes, true, func() { f.crash(a) }},
		{withCrashes, true, func() { f.crash(a) }},
		{withCrashes, true, func() { f.crash(a); f.start(a) }},
		{withCrashes, len(f.crashed) > 0, f.startAll},
		{withCrashes, len(f.crashed) > 0, f.startAll},
		{withPartitions, true, func() { f.partition(order, 1+f.rng.IntN(len(order)/2)) }},
		{withCuts, true, func() { f.cutOneWay(a, b) }},
		{withSetChanges, true, func() { f.replaceSet(f.shuffled(f.validators)[:2+f.rng.IntN(len(f.validators)-1)]) }},
		{withLoss, true, func() { f.lose(a) }},
		{withStalls, f.has(withMessages), func() { f.workloads.messages.stall(f.shuffled(f.validators)[0]) }},
		{withPromotions, f.has(withFailover), func() { f.workloads.failover.promote("v0") }},
		{withPromotions, f.has(withFailover), func() { f.workloads.failover.promote("v1") }},
		{withPruning, f.has(withLog), func() { prune(f.soak, order) }},
		{withPruning, f.has(withLog), func() { prune(f.soak, order[:1+f.rng.IntN(len(order))]) }},
	}
	choices = slices.DeleteFunc(choices, func(c fault) bool { return !c.possible || !f.has(c.feature) })
	if len(choices) == 0 || f.rng.IntN(7) == 0 {
		f.heal()
		return
	}
	choice := choices[f.rng.IntN(len(choices))]
	f.did(choice.feature)
	choice.strike()
}

// end undoes every fault. The validator set stays.
func (f *faults) end() {
	f.heal()
	f.startAll()
}

func (f *faults) shuffled(names []string) []string {
	names = slices.Clone(names)
	f.rng.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names
}

func (f *faults) crash(name string) {
	if _, down := f.crashed[name]; down {
		return
	}
	// A crash may lose an inbox. With it empty, the senders must account for every loss.
	f.workloads.messages.resume(name)
	synctest.Wait()
	f.note("crash %s", name)
	f.crashed[name] = time.Now()
	f.check(f.net.Crash(name), "crash")
}

func (f *faults) start(name string) {
	f.note("start %s", name)
	f.check(f.net.Start(f.t.Context(), name), "start")
	delete(f.crashed, name)
	f.started[name] = time.Now()
}

func (f *faults) startAll() {
	for _, name := range slices.Sorted(maps.Keys(f.crashed)) {
		f.start(name)
	}
}

func (f *faults) partition(order []string, at int) {
	f.note("partition %v from the rest", order[:at])
	f.check(f.net.Partition(order[:at]), "partition")
	for _, a := range order[:at] {
		for _, b := range order[at:] {
			f.sever(a, b)
		}
	}
}

func (f *faults) cutOneWay(from, to string) {
	f.note("cut %s > %s", from, to)
	f.check(f.net.Cut(from, to), "cut")
	f.sever(from, to)
}

func (f *faults) lose(name string) {
	f.note("%s loses a fifth of its packets", name)
	f.setLinks(name, testnet.Link{Latency: f.link.Latency, Jitter: f.link.Jitter, Loss: 0.2})
}

// sever notes a cut for both directions, since either ends a peering on both sides.
func (f *faults) sever(a, b string) {
	if _, known := f.cut[pair{a, b}]; !known {
		f.cut[pair{a, b}], f.cut[pair{b, a}] = time.Now(), time.Now()
	}
}

func (f *faults) setLinks(from string, link testnet.Link) {
	for _, to := range f.names {
		f.check(f.net.SetLink(from, to, link), "set link")
	}
}

func (f *faults) heal() {
	f.note("heal")
	f.net.Heal()
	clear(f.cut)
	for _, name := range f.names {
		f.setLinks(name, f.link)
		f.workloads.messages.resume(name)
	}
}

func (f *faults) replaceSet(set []string) {
	f.note("set %v", set)
	f.check(f.net.SetValidators(set...), "set validators")
	for _, name := range f.set {
		f.left[name] = time.Now()
	}
	for _, name := range set {
		delete(f.left, name)
	}
	f.set = set
}

func (f *faults) reaches(from, to string) bool {
	n := f.net.Node(from)
	return n != nil && n.Broadcaster().IsValidatorReachable(f.net.Member(to).Key())
}

// relayed reports whether a peering goes around the link between its ends.
func (f *faults) relayed(from, to string) bool {
	conn := f.net.Node(from).Broadcaster().Conn(f.net.Member(to).Key())
	return conn == nil || strings.Contains(conn.RemoteMultiaddr().String(), "/p2p-circuit")
}

// checkDowns checks that no peering outlives a silence or a grace period.
func (f *faults) checkDowns() {
	over := func(since time.Time, limit time.Duration) bool { return !since.IsZero() && time.Since(since) > limit }
	for _, from := range f.validators {
		for _, to := range f.validators {
			switch {
			case !f.reaches(from, to):
			// A peering lives across a one-way cut while its peer claims to hear it.
			case over(f.crashed[to], peeringLimit), over(f.cut[pair{from, to}], peeringLimit) && !f.relayed(from, to) && !f.misstates(to):
				f.violate("%s still reaches %s after %v of silence", from, to, peeringLimit)
			// A node that was down learns of the new set when it starts.
			case over(f.left[to], grace) && time.Since(f.started[from]) > grace:
				f.violate("%s still reaches %s after its grace period", from, to)
			}
		}
	}
}

func (f *faults) missingPeering(among []string) string {
	for _, from := range among {
		for _, status := range f.net.Node(from).Broadcaster().Validators() {
			if status.Name != from && slices.Contains(among, status.Name) && !f.reaches(from, status.Name) {
				return fmt.Sprintf("at %s, %s is %s: %s", from, status.Name, status.State, status.Reason)
			}
		}
	}
	return ""
}
