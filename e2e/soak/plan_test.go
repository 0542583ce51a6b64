package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/foggara/foggara/testnet"
)

// feature is something that a seed may draw or leave out.
type feature string

const (
	withMessages  feature = "messages"
	withCoded     feature = "coded"
	withRequests  feature = "requests"
	withStreams   feature = "streams"
	withHeads     feature = "heads"
	withPubsub    feature = "pubsub"
	withLog       feature = "log"
	withFailover  feature = "failover"
	withSnapshots feature = "snapshots"
	withShared    feature = "shared"

	withSentries  feature = "sentries"
	withDHT       feature = "dht"
	withSecret    feature = "secret"
	withSizeLimit feature = "size-limit"

	withCrashes    feature = "crash"
	withPartitions feature = "partition"
	withCuts       feature = "cut"
	withLoss       feature = "loss"
	withStalls     feature = "stall"
	withSetChanges feature = "set-change"
	withPruning    feature = "prune"
	withPromotions feature = "promotion"

	withDrops         feature = "drop"
	withCorruption    feature = "corrupt"
	withDelays        feature = "delay"
	withMisstatements feature = "misstate"
	withForgeries     feature = "forge"
	withFloods        feature = "flood"
	withMiscoding     feature = "miscode"
	withLyingSentry   feature = "lying-sentry"
)

// chances are in percent. What costs most CPU is drawn least.
var chances = map[feature]int{
	withMessages: 50, withCoded: 45, withRequests: 35, withStreams: 30, withHeads: 35, withPubsub: 25,
	withLog: 45, withFailover: 35, withSnapshots: 70, withShared: 25,
	withSentries: 25, withDHT: 15, withSecret: 20, withSizeLimit: 50,
	withCrashes: 65, withPartitions: 65, withCuts: 65, withLoss: 65, withStalls: 65, withSetChanges: 50, withPruning: 80, withPromotions: 90,
	withDrops: 60, withCorruption: 60, withDelays: 50, withMisstatements: 50, withForgeries: 50, withFloods: 35, withMiscoding: 70, withLyingSentry: 75,
}

// Every so many seeds, one draws every feature.
const fullEvery = 50

// plan is all that a seed fixes before the start. Most seeds leave features out: that
// costs less, and lets the rest reach states that a missing one would have undone.
type plan struct {
	drawn                 map[feature]bool
	validators, followers int
	link                  testnet.Link
	liars                 []string
	faultsFor             time.Duration
}

func newPlan(rng *rand.Rand, full bool) plan {
	p := plan{drawn: map[feature]bool{}, link: testnet.Link{Latency: between(rng, time.Millisecond, 80*time.Millisecond), Jitter: between(rng, 0, 5*time.Millisecond)}}
	p.faultsFor = 30 * time.Second
	for !p.has(withMessages, withCoded, withHeads, withLog, withFailover, withShared) {
		for _, f := range slices.Sorted(maps.Keys(chances)) {
			p.drawn[f] = rng.IntN(100) < chances[f] || full
		}
	}
	p.drawn[withSnapshots] = p.has(withSnapshots) && p.has(withFailover)
	p.drawn[withLyingSentry] = p.has(withLyingSentry) && p.has(withSentries)

	sizes := [][2]int{{4, 2}, {5, 1}, {4, 0}, {4, 0}, {4, 0}, {3, 1}}
	if full {
		sizes = sizes[:2]
	}
	size := sizes[rng.IntN(len(sizes))]
	p.validators, p.followers = size[0], size[1]

	// v0 and v1 write the logs, and never lie. v2 is the shared log's third writer.
	suspects, nodes := testnet.Names(p.validators, p.followers)[2:], p.validators+p.followers
	rest := suspects[1:]
	rng.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
	if !p.has(withShared) && !full && rng.IntN(3) == 0 {
		slices.Reverse(suspects)
	}
	if p.has(withSentries) {
		nodes += sentries
	}
	if p.has(withLyingSentry) {
		suspects = slices.Insert(suspects, 0, testnet.SentryNames(hidden, sentries)[rng.IntN(sentries)])
	}
	if full || rng.IntN(8) > 0 {
		p.liars = suspects[:nodes/3]
	}
	return p
}

// shortened keeps the workloads, faults and lies, on the smallest network and for less time.
func (p plan) shortened() plan {
	p.validators, p.followers, p.liars, p.faultsFor = 3, 1, []string{"v2"}, 8*time.Second
	p.drawn[withDHT], p.drawn[withSentries], p.drawn[withLyingSentry] = false, false, false
	return p
}

// has reports whether any of the features was drawn.
func (p plan) has(features ...feature) bool {
	return slices.ContainsFunc(features, func(f feature) bool { return p.drawn[f] })
}

func (p plan) lies(name string) bool { return slices.Contains(p.liars, name) }

// misstates reports whether a node's hellos, receipts and acks may be false.
func (p plan) misstates(name string) bool { return p.has(withMisstatements) && p.lies(name) }

func (p plan) String() string {
	drawn := slices.DeleteFunc(slices.Sorted(maps.Keys(p.drawn)), func(f feature) bool { return !p.drawn[f] })
	return fmt.Sprintf("%d validators, %d followers, links %+v, liars %v, features %v", p.validators, p.followers, p.link, p.liars, drawn)
}

// tally counts the seeds in which each thing happened, which is fewer than those that drew it.
type tally struct {
	mu    sync.Mutex
	seeds map[feature]map[uint64]bool
}

func (t *tally) add(what feature, seed uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.seeds[what] == nil {
		t.seeds[what] = map[uint64]bool{}
	}
	t.seeds[what][seed] = true
}

func (t *tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var counts []string
	for _, what := range slices.Sorted(maps.Keys(t.seeds)) {
		counts = append(counts, fmt.Sprint(what, "=", len(t.seeds[what])))
	}
	return strings.Join(counts, " ")
}
