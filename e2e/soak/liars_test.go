package soak

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/foggara/foggara/internal/tamper"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

// lie is what a liar does to its writes for a while.
type lie struct {
	feature
	tamper.Fault
}

var lies = []lie{
	{withDrops, tamper.Fault{Drop: true}},
	{withCorruption, tamper.Fault{Corrupt: true}},
	{withCorruption, tamper.Fault{Scatter: 0.2}},
	{withDelays, tamper.Fault{Delay: 2 * time.Second}},
	{withMisstatements, tamper.Fault{Misstate: 0.02}},
	{withMisstatements, tamper.Fault{Misstate: 0.2}},
}

// liars run real nodes, and alter what those write. Beside them they forge and flood.
type liars struct {
	*soak
	tamperers map[string]*tamper.Tamperer
	lying     context.Context
	reform    context.CancelFunc

	mu    sync.Mutex
	fixed map[string]bool // they keep the fault that they have
}

func newLiars(s *soak) *liars {
	l := &liars{soak: s, tamperers: map[string]*tamper.Tamperer{}, fixed: map[string]bool{}}
	l.lying, l.reform = context.WithCancel(s.t.Context())
	for _, name := range s.liars {
		l.tamperers[name] = tamper.New()
	}
	return l
}

func (l *liars) start() {
	l.repeat("lies", 2*time.Second, 20*time.Second, func(_ context.Context, rng *rand.Rand, self *testnet.Member, _ *node.Node) {
		next := lies[rng.IntN(len(lies))]
		for range 2 {
			if !l.has(next.feature) {
				next = lies[rng.IntN(len(lies))]
			}
		}
		if !l.has(next.feature) {
			next = lie{}
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.fixed[self.Name()] {
			l.set(self.Name(), next)
		}
	})
	if l.has(withForgeries) {
		l.repeat("forgeries", 0, 20*time.Second, l.forge)
	}
	if l.has(withFloods) {
		l.repeat("floods", 5*time.Second, 25*time.Second, l.flood)
	}
}

// repeat has each liar act at its start, and again after each pause, until stop.
func (l *liars) repeat(purpose string, least, most time.Duration, act func(context.Context, *rand.Rand, *testnet.Member, *node.Node)) {
	for _, name := range l.liars {
		rng := l.rand(purpose + " " + name) // over all its lives
		l.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(l.lying, cancel)()
			for again := self.Name() == name && l.lying.Err() == nil; again; again = wait.Sleep(ctx, between(rng, least, most)) {
				act(ctx, rng, self, n)
			}
		})
	}
}

func (l *liars) set(name string, next lie) {
	l.note("%s lies: %+v", name, next.Fault)
	l.tamperers[name].Set(next.Fault)
	if next.feature != "" {
		if l.did(next.feature); l.isSentry(name) {
			l.did(withLyingSentry)
		}
	}
}

// fix has a liar keep one lie from now on.
func (l *liars) fix(name string, last lie) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fixed[name] = true
	l.set(name, last)
}

// lyingSentry returns its name, or "".
func (l *liars) lyingSentry() string {
	if i := slices.IndexFunc(l.liars, l.isSentry); i >= 0 {
		return l.liars[i]
	}
	return ""
}

func (l *liars) stop() {
	l.reform()
	for _, name := range l.liars {
		l.fix(name, lie{})
	}
}

func (l *liars) close() {
	l.reform()
	for _, t := range l.tamperers {
		t.Close()
	}
}
