package node

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	"golang.org/x/sync/errgroup"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/node/internal/probe"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

const (
	membersAsked = 5
	doctorDials  = 32 // at once
)

// startProbe answers other members' Doctor.
func (n *Node) startProbe() {
	n.onClose(probe.Serve(n.host, probe.Config{Member: n.membership.IsMember, Visitor: n.visitor}).Close)
}

// visitor is false where a plain host would not go the node's own way, or would
// give its address away.
func (n *Node) visitor() ([]libp2p.Option, bool) {
	opts, err := visitorOptions(n.Secrets())
	return opts, err == nil && len(n.cfg.Libp2p) == 0 && !n.cfg.hidden()
}

func visitorOptions(secrets []Secret) ([]libp2p.Option, error) {
	keys, err := keysOf(secrets)
	if keys == nil {
		return nil, err
	}
	return []libp2p.Option{secret.NewGuard(keys).Option}, nil
}

// inParallel returns f of each item, in order.
func inParallel[T, R any](items []T, f func(int, T) R) []R {
	results := make([]R, len(items))
	var group errgroup.Group
	group.SetLimit(doctorDials)
	for i, item := range items {
		group.Go(func() error { results[i] = f(i, item); return nil })
	}
	_ = group.Wait()
	return results
}

func (n *Node) checkPeers() []Finding {
	members := len(n.membership.Members())
	switch {
	case members > 0:
		return []Finding{finding("peers", OK, "members connected: %d", members)}
	case n.isolated():
		return []Finding{finding("peers", Fault, "no member is connected: check the bootstrap addresses, and that this machine can dial out")}
	}
	return []Finding{finding("peers", Warning, "no member is connected yet: give this node's address to another, or add a bootstrap peer")}
}

// ownAddrs leaves out those through a relay, which are the relay's to answer for.
func (n *Node) ownAddrs() []multiaddr.Multiaddr {
	addrs := slices.DeleteFunc(slices.Clone(n.host.Addrs()), dial.IsCircuit)
	slices.SortFunc(addrs, multiaddr.Multiaddr.Compare)
	return addrs
}

// answer is a member's, with its verdicts by address.
type answer struct {
	probe.Answer
	verdicts map[string]bool
}

// askMembers prefers trusted members, so that strangers cannot outvote them.
func (n *Node) askMembers(ctx context.Context) []*answer {
	members, addrs := slices.Clone(n.membership.Members()), n.ownAddrs()
	rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	slices.SortStableFunc(members, func(a, b peer.ID) int { return cmp.Compare(truth(n.limits.Trusted(b)), truth(n.limits.Trusted(a))) })
	answers := inParallel(members[:min(len(members), membersAsked)], func(_ int, id peer.ID) *answer {
		conn := dial.Direct(n.host, id)
		if conn == nil {
			return nil
		}
		got, err := probe.Ask(ctx, conn, addrs)
		if err != nil {
			return nil
		}
		a := &answer{got, map[string]bool{}}
		for i, reached := range got.Reached {
			a.verdicts[addrs[i].String()] = reached
		}
		return a
	})
	return slices.DeleteFunc(answers, func(a *answer) bool { return a == nil })
}

func (n *Node) checkAddrs(ctx context.Context, answers []*answer) []Finding {
	addrs := n.ownAddrs()
	findings := inParallel(addrs, func(_ int, addr multiaddr.Multiaddr) Finding { return n.checkAddr(ctx, addr, answers) })
	if len(addrs) == 0 {
		return []Finding{finding("address", OK, "this node announces no address of its own")}
	}
	for _, a := range answers {
		if ip := dial.IP(a.Observed); ip.IsValid() && manet.IsPublicAddr(a.Observed) && !dial.IsCircuit(a.Observed) && !slices.ContainsFunc(addrs, manet.IsPublicAddr) {
			return append(findings, finding("address", Warning, "a member sees this node at %s, and it announces only private addresses: to be dialled directly, forward its ports and set announce", ip))
		}
	}
	return findings
}

// checkAddr dials from this machine what no member would.
func (n *Node) checkAddr(ctx context.Context, addr multiaddr.Multiaddr, answers []*answer) Finding {
	const remedy = "open or forward its port, or correct announce"
	tried, reached := 0, 0
	for _, a := range answers {
		if ok, was := a.verdicts[addr.String()]; was {
			tried, reached = tried+1, reached+int(truth(ok))
		}
	}
	opts, may := n.visitor()
	switch {
	case reached > 0:
		return finding("address", OK, "%s: reached by %d of %d members", addr, reached, tried)
	case !may && tried > 0:
		return finding("address", Fault, "%s: no member reached it (%d tried): %s", addr, tried, remedy)
	case !may:
		return finding("address", Warning, "%s: not checked, since no member would dial it", addr)
	}
	switch err := probe.Reach(ctx, addr, n.ID(), opts); {
	case err == nil && tried == 0:
		return finding("address", OK, "%s: reached from this machine; no member sees the node there, so none tried", addr)
	case err == nil:
		return finding("address", Fault, "%s: no member reached it (%d tried), though this machine does: %s", addr, tried, remedy)
	case tried == 0:
		return finding("address", Fault, "%s: not reached from this machine (%v): %s", addr, err, remedy)
	default:
		return finding("address", Fault, "%s: no member reached it (%d tried), nor did this machine (%v): %s", addr, tried, err, remedy)
	}
}

// checkValidators tries each address of each validator that has no peering.
func (n *Node) checkValidators(ctx context.Context) []Finding {
	view := n.identity.View()
	if self, inSet := view.Lookup(view.Self().Key); !inSet || self.Leaving || view.Self().Err != nil {
		return nil
	}
	type try struct {
		validator string
		id        peer.ID
		addr      multiaddr.Multiaddr
	}
	var findings []Finding
	var tries []try
	for _, v := range n.broadcaster.Validators() {
		if v.Leaving || v.State == broadcast.Self || v.State == broadcast.Reachable {
			continue
		}
		name := label(v.Name, v.Key)
		findings = append(findings, finding("validator", Fault, "%s is %s: %s", name, v.State, v.Reason))
		entry, _ := view.Lookup(v.Key)
		for _, addr := range entry.Addrs {
			tries = append(tries, try{name, entry.Peer, addr})
		}
	}
	if findings == nil {
		return []Finding{finding("validator", OK, "every other validator is reachable")}
	}
	findings = append(findings, inParallel(tries, func(_ int, t try) Finding {
		return finding("validator", Warning, "%s at %s: %s", t.validator, t.addr, n.tryAddr(ctx, t.id, t.addr))
	})...)
	return findings
}

// tryAddr dials only what the node itself would.
func (n *Node) tryAddr(ctx context.Context, id peer.ID, addr multiaddr.Multiaddr) string {
	dialer := dial.For(n.host)
	switch {
	case ctx.Err() != nil:
		return "not tried, for lack of time"
	case n.bans.Covers(id, addr):
		return ErrBanned.Error()
	case n.cfg.hidden():
		return "not dialled, since this node is hidden: check it from a sentry"
	case len(dialer.Policy().Dialable([]multiaddr.Multiaddr{addr})) == 0:
		return "not dialled, since this node is not on that private network"
	}
	err := dialer.Probe(ctx, id, addr)
	if err == nil {
		return "it answers there"
	}
	if report, ok := errors.AsType[*swarm.DialError](err); ok && len(report.DialErrors) > 0 {
		err = report.DialErrors[0].Cause
	}
	return strings.ReplaceAll(err.Error(), context.DeadlineExceeded.Error(), "no answer") + ": check that it runs there and that no firewall is in the way"
}

// label is how people see a validator: by name, else by shortened key.
func label(name string, key peerstore.Key) string { return cmp.Or(name, key.Short()) }
