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

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/internal/virtual"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/testnet"
)

var seeds = flag.String("seeds", "", "the soak's seed, or a range such as 1-200")

const (
	hidden   = "v1"
	sentries = 2
	grace    = 5 * time.Second
	// peeringLimit is the promised time for a peering to end, and to heal.
	peeringLimit = 10 * time.Second
	// settleLimit is for logs and heads, which promise no time.
	settleLimit = 2 * time.Minute
)

func TestMain(m *testing.M) { virtual.RunTests(m) }

func TestSoak(t *testing.T) { eachSeed(t, 1, run) }

// eachSeed runs a test in virtual time, on the seeds that are multiples of every.
func eachSeed(t *testing.T, every uint64, test func(*soak)) {
	happened := &tally{seeds: map[feature]map[uint64]bool{}}
	first, last := seedRange(t)
	for seed := first; seed <= last; seed++ {
		if seed%every != 0 {
			continue
		}
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &soak{t: t, seed: seed, began: time.Now(), happened: happened}
				defer s.report()
				test(s)
			})
		})
	}
	t.Logf("seeds with each: %s", happened)
}

func seedRange(t *testing.T) (first, last uint64) {
	switch {
	case *seeds != "":
	case testing.Short():
		return fullEvery, fullEvery
	default:
		return fullEvery - 3, fullEvery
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
	plan
	t        *testing.T
	seed     uint64
	net      *testnet.Net
	began    time.Time
	busy     context.Context // ends with the faults
	happened *tally

	mu         sync.Mutex
	timeline   []string
	violations int
}

func run(s *soak) {
	s.plan = newPlan(s.rand("plan"), s.seed%fullEvery == 0)
	if testing.Short() {
		s.plan = s.shortened()
	}
	s.note("%s", s.plan)
	liars := newLiars(s)
	defer liars.close()
	var err error
	s.net, err = testnet.New(s.config(liars))
	require.NoError(s.t, err)
	defer s.net.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), settleLimit)
	defer cancel()
	require.NoError(s.t, s.net.Start(ctx))
	require.NoError(s.t, s.net.Wait(ctx))

	busy, calm := context.WithCancel(s.t.Context())
	defer calm()
	s.busy = busy
	w := startWorkloads(s, liars)
	closeNet := sync.OnceFunc(func() {
		s.note("close")
		s.check(s.net.Close(), "close")
		w.messages.watchers.Wait()
	})
	defer closeNet()
	liars.start()

	faults := newFaults(s, w)
	for end := time.Now().Add(s.faultsFor); time.Now().Before(end); {
		faults.step()
	}

	// With no more appends or announcements, only repair can make the nodes agree.
	calm()
	faults.end()
	sentry := liars.lyingSentry()
	if sentry != "" {
		liars.fix(sentry, lie{}) // one that spoils a circuit now and then can end peerings for ever
	}

	// The honest nodes must agree while the liars still lie, and all once they have stopped.
	// Only a node whose hellos and heartbeats are true is promised a peering.
	set := slices.DeleteFunc(slices.Clone(faults.set), s.misstates)
	s.await(peeringLimit, "peerings", func() string { return faults.missingPeering(set) })
	if sentry != "" {
		liars.fix(sentry, lie{withDrops, tamper.Fault{Drop: true}})
		time.Sleep(peeringLimit)
		s.await(0, "peerings through the other sentry", func() string { return faults.missingPeering(set) })
	}
	w.finishAmongLiars(set)
	liars.stop()
	s.await(settleLimit, "the liars' peerings", func() string { return faults.missingPeering(faults.set) })
	w.finish()
	closeNet()
	w.messages.audit()
	s.t.Logf("%s; took %v", s.plan, time.Since(s.began).Round(time.Second))
}

func (s *soak) config(liars *liars) testnet.Config {
	cfg := testnet.Config{Validators: s.validators, Followers: s.followers, Dir: s.t.TempDir(), Link: s.link, Seed: s.seed}
	if s.has(withSentries) {
		cfg.Hidden, cfg.Sentries = []string{hidden}, sentries
	}
	for _, f := range []feature{withSentries, withDHT, withSecret} {
		if s.has(f) {
			s.did(f)
		}
	}
	s.did(feature(fmt.Sprint(len(s.liars), "-liars")))
	secret := node.NewSecret()
	cfg.Configure = func(name string, cfg *node.Config) {
		// Small bounds, so that little traffic fills queues and builds a tree of relays.
		cfg.Grace, cfg.Cascade.MaxFollowers, cfg.Heads.MaxOrigins = grace, 2, maxOrigins
		cfg.Broadcast.QueueMessages, cfg.Broadcast.InboxBytes = 4, 1<<10
		cfg.NoDHT, cfg.Network.Logs = !s.has(withDHT), s.logs(name, cfg.Network.Logs[0])
		if s.has(withSizeLimit) {
			cfg.RetainBytes = 8 << 10
		}
		if s.has(withSecret) {
			cfg.Secrets = []node.Secret{secret}
		}
		if s.lies(name) {
			cfg.Libp2p = append(cfg.Libp2p, liars.tamperers[name].Option())
		}
	}
	return cfg
}

func (s *soak) honest() []*testnet.Member {
	return slices.DeleteFunc(s.net.Members(), func(m *testnet.Member) bool { return s.lies(m.Name()) })
}

func (s *soak) isSentry(name string) bool {
	return slices.Contains(testnet.SentryNames(hidden, sentries), name)
}

// did counts this seed among those in which something happened.
func (s *soak) did(what feature) { s.happened.add(what, s.seed) }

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

func (s *soak) nameOfPeer(id peer.ID) string {
	return s.name(func(m *testnet.Member) bool { return m.ID() == id })
}

func (s *soak) nameOfKey(key peerstore.Key) string {
	return s.name(func(m *testnet.Member) bool { return m.Key() == key })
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
