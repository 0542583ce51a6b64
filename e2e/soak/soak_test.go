package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

var seeds = flag.String("seeds", "", "the soak's seed, or a range such as 1-200")

const (
	nodes     = 6
	faultsFor = 40 * time.Second
	grace     = 5 * time.Second
	// peeringLimit is the promised time for a peering to end, and to heal.
	peeringLimit = 10 * time.Second
	// settleLimit is for logs and heads, which promise no time.
	settleLimit = 2 * time.Minute
)

func TestSoak(t *testing.T) {
	first, last := seedRange(t)
	for seed := first; seed <= last; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { run(t, seed) })
		})
	}
}

func seedRange(t *testing.T) (first, last uint64) {
	switch {
	case *seeds != "":
	case testing.Short():
		return 3, 3 // it has two liars
	default:
		return 1, 3
	}
	from, to, isRange := strings.Cut(*seeds, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.ParseUint(from, 10, 32)
	last, err2 := strconv.ParseUint(to, 10, 32)
	require.True(t, errors.Join(err1, err2) == nil && first <= last, "-seeds %q: write a seed or a range, as in 7 or 1-200", *seeds)
	return first, last
}

// soak is one seed's network, and the record of what happened in it.
type soak struct {
	t     *testing.T
	seed  uint64
	net   *testnet.Net
	liars *liars
	began time.Time

	mu         sync.Mutex
	timeline   []string
	violations int
}

func run(t *testing.T, seed uint64) {
	s := &soak{t: t, seed: seed, began: time.Now()}
	rng := s.rand("faults")
	link := testnet.Link{Latency: between(rng, time.Millisecond, 80*time.Millisecond), Jitter: between(rng, 0, 5*time.Millisecond)}
	retain := uint64(rng.IntN(2)) * 8 << 10
	followers := 1 + rng.IntN(2)
	s.liars = pickLiars(s.rand("liars"), testnet.Names(nodes-followers, followers))
	defer s.liars.close()
	cfg := testnet.Config{
		Validators: nodes - followers, Followers: followers, Dir: t.TempDir(), Link: link, Seed: seed,
		Hidden: []string{"v1"}, Sentries: []int{0, 0, 2}[seed%3],
		// Small bounds, so that little traffic fills queues and builds a tree of relays.
		Configure: func(name string, cfg *node.Config) {
			cfg.Grace, cfg.RetainBytes, cfg.Cascade.MaxFollowers = grace, retain, 2
			cfg.Broadcast.QueueMessages, cfg.Broadcast.InboxBytes = 4, 1<<10
			cfg.Network.Logs = append(cfg.Network.Logs, s.extraLogs(name)...)
			if s.liars.has(name) {
				cfg.Libp2p = append(cfg.Libp2p, s.liars.tamperers[name].Option())
			}
		},
	}
	s.note("%d validators, %d followers, links %+v, logs retain %d bytes, liars %v", cfg.Validators, cfg.Followers, link, retain, s.liars.names)
	defer s.report()

	ctx, cancel := context.WithTimeout(t.Context(), settleLimit)
	defer cancel()
	var err error
	s.net, err = testnet.New(cfg)
	require.NoError(t, err)
	defer s.net.Close()
	require.NoError(t, s.net.Start(ctx))
	require.NoError(t, s.net.Wait(ctx))

	busy, calm := context.WithCancel(t.Context())
	defer calm()
	messages, log, heads := startMessages(s), startLog(busy, s, retain > 0), startHeads(busy, s)
	proposals, requests, failover, shared := startProposals(busy, s), startRequests(busy, s), startFailover(busy, s), startShared(busy, s)
	startSnapshots(busy, s)
	s.liars.start(s)
	closeNet := sync.OnceFunc(func() {
		s.note("close")
		s.check(s.net.Close(), "close")
		messages.watchers.Wait()
	})
	defer closeNet()

	faults := newFaults(s, rng, link, messages, failover)
	for end := time.Now().Add(faultsFor); time.Now().Before(end); {
		faults.step()
	}

	// With no more appends or announcements, only repair can make the nodes agree.
	calm()
	faults.end()
	healed := time.Now()
	s.await(peeringLimit, "peerings", faults.missingPeering)
	messages.finish(faults.set)
	requests.finish(faults.set)

	// The honest nodes must agree while the liars still lie, and all once they have stopped.
	proposals.finish(faults.set)
	s.await(settleLimit, "the shared log", shared.disagreement)
	for _, name := range []string{testnet.LogName, failoverLog} {
		s.await(settleLimit, "the honest nodes' "+name, func() string { return s.logDisagreement(name, s.honest(), false) })
	}
	s.await(settleLimit, "the honest nodes' heads", func() string { return heads.disagreement(s.honest()) })
	s.finishSnapshots()
	s.liars.stop()
	s.await(settleLimit, "the log", log.disagreement)
	s.await(settleLimit, "the failover log", func() string { return s.logDisagreement(failoverLog, s.net.Members(), false) })
	s.await(settleLimit, "heads", func() string { return heads.disagreement(s.net.Members()) })
	settled := time.Since(healed)
	log.audit()
	failover.audit()
	closeNet()
	messages.audit()
	t.Logf("%d liars; %s; %s; %s; %s; %s; settled in %v", len(s.liars.names), messages, proposals, requests, log, failover, settled.Round(time.Second))
}

func (s *soak) honest() []*testnet.Member {
	return slices.DeleteFunc(s.net.Members(), func(m *testnet.Member) bool { return s.liars.has(m.Name()) })
}

// rand returns the seed's random numbers for one purpose.
func (s *soak) rand(purpose string) *rand.Rand {
	var key [32]byte
	copy(key[:], fmt.Sprint(s.seed, " ", purpose))
	return rand.New(rand.NewChaCha8(key))
}

// await stops the test unless missing returns "" within the limit.
func (s *soak) await(limit time.Duration, what string, missing func() string) {
	last := ""
	defer func() {
		if last != "" {
			s.violate("%s did not settle: %s", what, last)
		}
	}()
	hosttest.Eventually(s.t, limit, what, func() bool {
		last = missing()
		return last == ""
	})
	s.note("%s settled", what)
}

func (s *soak) note(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timeline = append(s.timeline, fmt.Sprintf("%8.3fs  ", time.Since(s.began).Seconds())+fmt.Sprintf(format, args...))
}

// violate fails the test, and lets it go on. Any goroutine may call it.
func (s *soak) violate(format string, args ...any) {
	s.mu.Lock()
	s.violations++
	many := s.violations > 20
	s.mu.Unlock()
	if !many {
		s.note("VIOLATION: "+format, args...)
		s.t.Errorf(format, args...)
	}
}

func (s *soak) check(err error, what string) bool {
	if err != nil {
		s.violate("%s: %v", what, err)
	}
	return err == nil
}

func (s *soak) report() {
	if s.t.Failed() {
		s.t.Logf("repeat with: go test ./e2e/soak -seeds %d\n%s", s.seed, strings.Join(s.timeline, "\n"))
	}
}

// name returns the name of the member for which is returns true, or "-".
func (s *soak) name(is func(*testnet.Member) bool) string {
	members := s.net.Members()
	if i := slices.IndexFunc(members, is); i >= 0 {
		return members[i].Name()
	}
	return "-"
}

func between(rng *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(rng.Int64N(int64(most-least)))
}

// payload makes bytes that depend on id throughout. Most are small, and a few span frames.
func payload(id uint64) []byte {
	size := id * 7919 % 400
	if id%59 == 0 {
		size = 66_000
	}
	label := fmt.Sprint(id, " ")
	return []byte(strings.Repeat(label, 1+int(size)/len(label)))
}
