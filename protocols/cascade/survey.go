package cascade

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/protocols/cascade/internal/pb"
)

const (
	// maxAsked bounds the peers that one search asks, and maxWritersAsked how
	// many of them may be writers.
	maxAsked        = 96
	maxWritersAsked = 24
	// stagger is how long one peer may take before the next is asked too. The
	// head start keeps the tree shallow.
	stagger = 400 * time.Millisecond
)

// survey asks peers, from the top of the tree down, until take is done with
// them, and returns how many it asked. It calls take on the caller's goroutine.
func (c *client) survey(ctx context.Context, first peer.ID, take func(*reply, error) (done bool, referrals []peer.AddrInfo)) int {
	type outcome struct {
		reply *reply
		err   error
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome, maxAsked)
	// Referrals and other peers take turns, so that neither can use up the search.
	queues := [2][]peer.AddrInfo{c.likelyFeeders(first), c.otherPeers()}
	seen := map[peer.ID]bool{c.host.ID(): true, "": true}
	asked, waiting := 0, 0
	for ctx.Err() == nil {
		var later <-chan time.Time
		if info, ok := nextCandidate(&queues, seen, asked); ok {
			asked, waiting, later = asked+1, waiting+1, time.After(stagger)
			asking.Go(func() {
				r, err := c.ask(ctx, info, pb.Op_OP_ASK)
				outcomes <- outcome{r, err}
			})
		} else if waiting == 0 {
			break
		}
		select {
		case o := <-outcomes:
			waiting--
			done, referrals := take(o.reply, o.err)
			if done {
				return asked
			}
			for _, info := range referrals {
				// A writer whose address was unknown deserves another try.
				if len(info.Addrs) > 0 && len(c.host.Peerstore().Addrs(info.ID)) == 0 && info.ID != c.host.ID() {
					delete(seen, info.ID)
				}
			}
			queues[0] = append(queues[0], referrals...)
		case <-later:
		case <-ctx.Done():
		}
	}
	return asked
}

// nextCandidate takes a peer from the first queue, and one in four from the second.
func nextCandidate(queues *[2][]peer.AddrInfo, seen map[peer.ID]bool, asked int) (peer.AddrInfo, bool) {
	for asked < maxAsked && len(queues[0])+len(queues[1]) > 0 {
		q := &queues[0]
		if len(*q) == 0 || asked%4 == 3 && len(queues[1]) > 0 {
			q = &queues[1]
		}
		info := (*q)[0]
		if *q = (*q)[1:]; !seen[info.ID] {
			seen[info.ID] = true
			return info, true
		}
	}
	return peer.AddrInfo{}, false
}

// likelyFeeders returns first, and then the nodes that are writing.
func (c *client) likelyFeeders(first peer.ID) []peer.AddrInfo {
	h := c.log.view()
	if !h.cfg.Shared {
		return []peer.AddrInfo{{ID: first}, {ID: h.cfg.owner(h.starts.Term())}}
	}
	writers := slices.DeleteFunc(slices.Clone(h.cfg.Writers), func(id peer.ID) bool { return !h.cfg.active(id) })
	return append([]peer.AddrInfo{{ID: first}}, shuffled(writers, maxWritersAsked)...)
}

// otherPeers returns connected peers that may have the log.
func (c *client) otherPeers() []peer.AddrInfo {
	var onTopic []peer.ID
	if c.topic != nil {
		onTopic = c.topic.Peers()
	}
	speakers := slices.DeleteFunc(c.host.Network().Peers(), func(id peer.ID) bool {
		p, err := c.host.Peerstore().FirstSupportedProtocol(id, logProtocol)
		return err != nil || p == ""
	})
	return append(shuffled(onTopic, maxAsked), shuffled(speakers, maxAsked)...)
}

// everybody returns those that pass a filter of the feeders that this node has
// had, the listed writers and the connected peers: trusted ones before strangers.
func (c *client) everybody(filter func(peer.ID) bool) (all []peer.AddrInfo) {
	h := c.log.view()
	seen := map[peer.ID]bool{h.self: true, "": true}
	first := []peer.AddrInfo{{ID: h.cfg.owner(h.starts.Term())}}
	if pin, _ := peer.AddrInfoFromP2pAddr(h.cfg.From); pin != nil {
		first = append(first, *pin)
	}
	trusted := slices.DeleteFunc(c.host.Network().Peers(), func(id peer.ID) bool { return !c.log.prefers(id) })
	for _, info := range slices.Concat(first, shuffled(h.cfg.Writers, maxWritersAsked), shuffled(trusted, maxAsked), shuffled(h.feeders, maxFeeders), c.otherPeers()) {
		if !seen[info.ID] && len(all) < maxAsked && filter(info.ID) {
			all = append(all, info)
		}
		seen[info.ID] = true
	}
	return all
}

// askAll asks everybody at once, and those that they refer to. On the caller's
// goroutine it gives take the reply of each that has the log, until take returns
// false, all have answered, or patience runs out.
func (c *client) askAll(ctx context.Context, patience time.Duration, take func(*reply) bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	asking, replies := tasks.New(ctx), make(chan *reply, 2*maxAsked)
	defer asking.Stop()
	seen, waiting := map[peer.ID]bool{c.host.ID(): true}, 0
	ask := func(infos []peer.AddrInfo) {
		for _, info := range infos {
			if !seen[info.ID] && len(seen) < cap(replies) {
				seen[info.ID], waiting = true, waiting+1
				asking.Go(func(ctx context.Context) {
					r, _ := c.ask(ctx, info, pb.Op_OP_ASK)
					replies <- r
				})
			}
		}
	}
	for ask(c.everybody(func(peer.ID) bool { return true })); waiting > 0; waiting-- {
		select {
		case r := <-replies:
			if r == nil || len(r.path) == 0 {
				continue
			}
			if !take(r) {
				return
			}
			ask(r.referrals)
		case <-ctx.Done():
			return
		}
	}
}

func shuffled(ids []peer.ID, limit int) []peer.AddrInfo {
	var infos []peer.AddrInfo
	for _, i := range rand.Perm(len(ids))[:min(len(ids), limit)] {
		infos = append(infos, peer.AddrInfo{ID: ids[i]})
	}
	return infos
}
