package soak

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/heads"
	"github.com/foggara/foggara/testnet"
)

const (
	headsTopic = "soak"
	maxOrigins = 10
)

func gossipTopicOfHeads(n *node.Node) string {
	return "/foggara/heads/1/" + n.Network().Name + "/" + headsTopic
}

// gossip makes every node announce heads and watch the others'.
type gossip struct {
	*soak

	mu        sync.Mutex
	announced map[peer.ID][]string
	topics    map[string]*heads.Topic // of each member's latest life
}

func startHeads(s *soak) *gossip {
	g := &gossip{soak: s, announced: map[peer.ID][]string{}, topics: map[string]*heads.Topic{}}
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		topic, err := n.Heads().Join(headsTopic)
		if !s.check(err, self.Name()+" joins the topic") {
			return
		}
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() { g.watch(ctx, self.Name(), topic) })
		// Heads live in memory, so every life announces at least once.
		g.announce(self, topic)
		for rng := s.rand("heads " + self.Name()); wait.Sleep(ctx, between(rng, 0, 20*time.Second)) && s.busy.Err() == nil; {
			g.announce(self, topic)
		}
	})
	return g
}

func (g *gossip) announce(self *testnet.Member, topic *heads.Topic) {
	g.mu.Lock()
	head := fmt.Sprint(self.Name(), "/", len(g.announced[self.ID()]))
	g.announced[self.ID()] = append(g.announced[self.ID()], head)
	g.topics[self.Name()] = topic
	g.mu.Unlock()
	g.check(topic.Announce([]byte(head)), self.Name()+" announces")
}

// index returns which of its origin's announcements a is, or -1.
func (g *gossip) index(a heads.Announcement) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(a.Heads) != 1 {
		return -1
	}
	return slices.Index(g.announced[a.Origin], string(a.Heads[0]))
}

// watch checks that each origin's heads are its own, and only move forward.
func (g *gossip) watch(ctx context.Context, self string, topic *heads.Topic) {
	watcher := topic.Watch()
	defer watcher.Close()
	held := map[peer.ID]heads.Announcement{}
	for {
		a, err := watcher.Next(ctx)
		if ctx.Err() != nil || !g.check(err, self+" watches heads") {
			return
		}
		if g.has(withFloods) && g.nameOfPeer(a.Origin) == "-" {
			continue
		}
		if g.mayBeEvicted(a.Origin) {
			delete(held, a.Origin)
		}
		if before := held[a.Origin]; g.index(a) < max(0, g.index(before)) || a.Timestamp <= before.Timestamp {
			g.violate("%s hears %q at %d after %q at %d", self, a.Heads, a.Timestamp, before.Heads, before.Timestamp)
		}
		held[a.Origin] = a
	}
}

// mayBeEvicted reports whether a flood can reach an origin, which it cannot while that is in the set.
func (g *gossip) mayBeEvicted(origin peer.ID) bool {
	return g.has(withFloods) && len(g.liars) > 0 && (g.has(withSetChanges) || g.net.Member(g.nameOfPeer(origin)).Key().IsZero())
}

// disagreement is "" once each of the members holds the last head of each.
func (g *gossip) disagreement(members []*testnet.Member) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range members {
		for _, origin := range members {
			all := g.announced[origin.ID()]
			if want := all[len(all)-1]; !g.mayBeEvicted(origin.ID()) && !slices.Contains(g.topics[m.Name()].Holders([]byte(want)), origin.ID()) {
				return m.Name() + " lacks " + want
			}
		}
	}
	return ""
}
