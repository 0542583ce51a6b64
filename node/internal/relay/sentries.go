package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/internal/wait"
)

const (
	// MaxSentries bounds the sentries of one node.
	MaxSentries = dial.MaxRelays
	// maxSentryAddrs bounds the addresses of one that go into the node's card.
	maxSentryAddrs = 4

	firstPause = 100 * time.Millisecond
	maxPause   = 2 * time.Second
)

// sentry is one of a hidden node's.
type sentry struct {
	peer.AddrInfo
	tasks   *tasks.Group // nil until the Service starts
	problem error        // why it has no tunnel, once that has been tried
}

// sentries is the only peers with which a hidden node exchanges packets.
type sentries struct {
	mu   sync.Mutex
	byID map[peer.ID]*sentry
}

func (l *sentries) has(id peer.ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byID[id] != nil
}

// leadsTo reports whether addr is one that the operator gave for a sentry, or could
// come from a name there. Its other addresses may lie beyond the private network.
func (l *sentries) leadsTo(id peer.ID, addr multiaddr.Multiaddr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byID[id] != nil && !dial.IsCircuit(addr) && slices.ContainsFunc(l.byID[id].Addrs, func(given multiaddr.Multiaddr) bool {
		return given.Equal(addr) || !dial.IP(given).IsValid()
	})
}

// names reports whether addr starts with the DNS name of a sentry.
func (l *sentries) names(addr multiaddr.Multiaddr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, each := range l.byID {
		if slices.ContainsFunc(each.Addrs, func(own multiaddr.Multiaddr) bool { return own[0].Value() == addr[0].Value() }) {
			return true
		}
	}
	return false
}

// replace returns the sentries that have gone or moved, and those that are new.
func (l *sentries) replace(addrs []multiaddr.Multiaddr) (gone, added []*sentry, err error) {
	infos, err := GroupSentries(addrs)
	if err != nil {
		return nil, nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	next := map[peer.ID]*sentry{}
	for _, info := range infos {
		if next[info.ID] = l.byID[info.ID]; next[info.ID] == nil || !slices.EqualFunc(next[info.ID].Addrs, info.Addrs, multiaddr.Multiaddr.Equal) {
			next[info.ID] = &sentry{AddrInfo: info}
			added = append(added, next[info.ID])
		}
	}
	for id, old := range l.byID {
		if next[id] != old {
			gone = append(gone, old)
		}
	}
	l.byID = next
	return gone, added, nil
}

// GroupSentries checks a list of sentries' addresses, and groups it by peer.
func GroupSentries(addrs []multiaddr.Multiaddr) ([]peer.AddrInfo, error) {
	for _, addr := range addrs {
		if transport, id := peer.SplitAddr(addr); id == "" || len(transport) == 0 || dial.IsCircuit(addr) {
			return nil, fmt.Errorf("%q is not the address of a sentry: write one at which it listens, and end it in /p2p/PEER_ID", addr)
		}
	}
	infos, err := peer.AddrInfosFromP2pAddrs(addrs...)
	if len(infos) > MaxSentries {
		return nil, fmt.Errorf("there are %d sentries: list at most %d", len(infos), MaxSentries)
	}
	return infos, err
}

// SetSentries replaces the sentries of a hidden node, and leaves those that stay
// as they are. Calls must not overlap.
func (s *Service) SetSentries(addrs []multiaddr.Multiaddr) error {
	if s.hidden != (len(addrs) > 0) {
		return errors.New("a node starts or stops hiding only at a restart")
	}
	gone, added, err := s.sentries.replace(addrs)
	for _, old := range gone {
		old.tasks.Stop()
		s.host.Peerstore().ClearAddrs(old.ID)
		_ = s.host.Network().ClosePeer(old.ID)
	}
	s.startSentries(added)
	return err
}

func (s *Service) startSentries(list []*sentry) {
	for _, each := range list {
		each.tasks = tasks.New(s.tasks.Context())
		each.tasks.Go(func(ctx context.Context) { s.keepSentry(ctx, each) })
		s.tasks.Go(func(context.Context) {
			<-each.tasks.Context().Done()
			each.tasks.Stop()
		})
	}
}

func (s *Service) keepSentry(ctx context.Context, to *sentry) {
	var backoff wait.Backoff
	note := func(problem error) {
		s.sentries.mu.Lock()
		defer s.sentries.mu.Unlock()
		if problem != nil && to.problem == nil && ctx.Err() == nil {
			log.Warnw("a sentry is missing", "peer", to.ID, "err", text.Clean(problem.Error()))
		}
		to.problem = problem
	}
	for ctx.Err() == nil {
		via, err := s.connectSentry(ctx, to)
		if err == nil {
			err = s.keepTunnel(ctx, via, func() []multiaddr.Multiaddr { return s.addrsBehind(to) }, func() { note(nil); backoff.Reset() })
		}
		note(err)
		wait.Sleep(ctx, backoff.Next(firstPause, maxPause))
	}
}

func (s *Service) connectSentry(ctx context.Context, to *sentry) (network.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	// A peer that has just become a sentry may still be connected through another.
	for _, conn := range s.host.Network().ConnsToPeer(to.ID) {
		if dial.IsCircuit(conn.RemoteMultiaddr()) {
			_ = conn.Close()
		}
	}
	s.host.Peerstore().AddAddrs(to.ID, to.Addrs, peerstore.TempAddrTTL)
	via, err := s.dialer.Dial(ctx, peer.AddrInfo{ID: to.ID})
	if err != nil {
		return nil, err
	}
	return via, s.checkMember(ctx, to.ID)
}

// addrsBehind returns the node's addresses through one sentry. They start with the
// widest that the sentry announces. The node may know it by another, which counts
// only if it is wider still.
func (s *Service) addrsBehind(to *sentry) (addrs []multiaddr.Multiaddr) {
	known := slices.DeleteFunc(multiaddr.Unique(slices.Clone(s.identified.of(to.ID).listen)), dial.IsCircuit)
	byScope := func(a, b multiaddr.Multiaddr) int { return int(dial.ScopeOf(a) - dial.ScopeOf(b)) }
	if len(known) == 0 || byScope(slices.MinFunc(to.Addrs, byScope), slices.MinFunc(known, byScope)) < 0 {
		known = slices.Clone(to.Addrs)
	}
	slices.SortStableFunc(known, byScope)
	for _, addr := range known[:min(len(known), maxSentryAddrs)] {
		if dial.ScopeOf(addr) == dial.ScopeOf(known[0]) {
			addrs = append(addrs, circuitAddr(addr, to.ID))
		}
	}
	return addrs
}

// Warnings returns a line for each sentry that is missing, and one if at most one is left.
func (s *Service) Warnings() (lines []string) {
	s.sentries.mu.Lock()
	defer s.sentries.mu.Unlock()
	for id, each := range s.sentries.byID {
		if each.problem != nil {
			lines = append(lines, fmt.Sprintf("sentry %s is missing: %v", id, each.problem))
		}
	}
	slices.Sort(lines)
	switch left := len(s.sentries.byID) - len(lines); {
	case s.hidden && left == 0:
		lines = append(lines, "no sentry is left, so this node is cut off")
	case s.hidden && left == 1:
		lines = append(lines, "only one sentry is left: if it fails, this node is cut off")
	}
	return lines
}
