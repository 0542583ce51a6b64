package heads

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/discovery"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/wait"
)

const (
	// A topic dials up to wantPeers at once. Beyond that it adds one peer per
	// search, up to enoughPeers, so that islands merge.
	wantPeers   = 4
	enoughPeers = 32
	searchLimit = 64 // peers taken from one search

	minSearchPause    = 500 * time.Millisecond
	lonelySearchPause = 15 * time.Second // the longest pause with no peer on the topic
	maxSearchPause    = time.Minute
	maxAdvertisePause = 10 * time.Minute
	discoveryTimeout  = 10 * time.Second

	// A search is spare if the last found nobody new and all of the host's peers are on
	// the topic: islands are merged by their nodes that have a neighbour off the topic.
	// All topics share this rate of spare searches.
	spareSearchGap   = 5 * time.Second
	spareSearchBurst = 4
)

// discover advertises the topic and connects to others on it. Its pauses
// double, and start afresh when a topic without peers sees the host's peers change.
func (t *Topic) discover(ctx context.Context) {
	var advertiseAt time.Time
	var pause wait.Backoff
	for foundNone := false; ; {
		// A lonely node cannot tell whether its advertisement is still where others look.
		if t.peerCount() == 0 || !time.Now().Before(advertiseAt) {
			advertiseAt = t.advertise()
		}
		n := t.peerCount()
		spare := foundNone && n > 0 && n == len(t.svc.host.Network().Peers())
		if n < enoughPeers && (!spare || t.svc.spareSearches.Allow()) {
			found := t.search()
			foundNone = len(found) == 0
			dial.For(t.svc.host).Some(ctx, found, max(wantPeers-n, 1), discoveryTimeout)
		}
		limit := maxSearchPause
		if t.peerCount() == 0 {
			limit = lonelySearchPause
		}
		rest := pause.Next(2*minSearchPause, limit)
		if spare && rest > spareSearchGap {
			// Topics wake together, since a wake-up costs more than the search that it skips.
			rest -= (time.Since(t.svc.started) + rest) % spareSearchGap
		}
		timer := time.NewTimer(rest)
		for due := false; !due; {
			select {
			case <-ctx.Done():
				timer.Stop()
				return
			case <-timer.C:
				due = true
			case <-t.peersChanged:
				if pause != (wait.Backoff{}) && t.peerCount() == 0 {
					pause.Reset()
					timer.Reset(minSearchPause)
				}
			}
		}
	}
}

func (t *Topic) peerCount() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.core.peers)
}

// advertise returns when to do it again.
func (t *Topic) advertise() time.Time {
	ctx, cancel := context.WithTimeout(t.tasks.Context(), discoveryTimeout)
	defer cancel()
	ttl, err := t.svc.cfg.Discovery.Advertise(ctx, t.gossip.String())
	if err != nil {
		log.Debugw("cannot advertise", "topic", t.name, "err", err)
		return time.Time{}
	}
	return time.Now().Add(min(ttl/2, maxAdvertisePause))
}

// search returns nodes on the topic that are not connected, in random order.
func (t *Topic) search() []peer.AddrInfo {
	ctx, cancel := context.WithTimeout(t.tasks.Context(), discoveryTimeout)
	defer cancel()
	results, err := t.svc.cfg.Discovery.FindPeers(ctx, t.gossip.String(), discovery.Limit(searchLimit))
	if err != nil {
		log.Debugw("cannot search", "topic", t.name, "err", err)
		return nil
	}
	var found []peer.AddrInfo
	for open := true; open && len(found) < searchLimit; {
		var info peer.AddrInfo
		select {
		case info, open = <-results:
		case <-ctx.Done():
			open = false
		}
		if !open || info.ID == t.svc.host.ID() || t.svc.connected(info.ID) {
			continue
		}
		if found = append(found, info); len(found) == 1 {
			// A DHT may go on to wait for dead nodes; what it found is worth more now.
			defer time.AfterFunc(minSearchPause, cancel).Stop()
		}
	}
	rand.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
	return found
}
