package soak

import (
	"context"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/testnet"
)

// watchIdentities checks on every node that no key is ever revoked or given to
// another peer, and that a member's Up and Down alternate.
func watchIdentities(s *soak) {
	s.net.Go(func(ctx context.Context, self *testnet.Member, n *node.Node) {
		var wg sync.WaitGroup
		defer wg.Wait()
		wg.Go(func() {
			up := map[peer.ID]bool{}
			for e := range n.Membership().Watch(ctx) {
				if up[e.Peer] == e.Up {
					s.violate("%s hears twice that member %s is up: %t", self.Name(), s.nameOfPeer(e.Peer), e.Up)
				}
				up[e.Peer] = e.Up
			}
		})
		for ctx.Err() == nil {
			view := n.Identity().View()
			for _, entry := range view.Entries() {
				// A node may have a key's true binding and lack the card. The reason then names the peer.
				owner := s.net.Member(s.nameOfKey(entry.Key)).ID()
				if entry.Peer != owner && (entry.Peer != "" || entry.State == peerstore.Invalid && !strings.Contains(entry.Reason, owner.String())) {
					s.violate("%s has peer %s for the key of %s: %s", self.Name(), s.nameOfPeer(entry.Peer), s.nameOfKey(entry.Key), entry.Reason)
				}
			}
			select {
			case <-view.Changed():
			case <-ctx.Done():
			}
		}
	})
}
