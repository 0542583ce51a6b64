package membership

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/sec"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/internal/wait"
)

// headStart is how long one of several peers has before the next is tried too.
const headStart = 500 * time.Millisecond

// firstOf returns the first success of try among addrs, where a peer list stands
// for its entries. Of the failures it prefers one that waiting may cure.
func firstOf[T any](ctx context.Context, h host.Host, addrs []multiaddr.Multiaddr, try func(context.Context, multiaddr.Multiaddr) (T, error)) (T, error) {
	result, failures := wait.First(ctx, len(addrs), headStart, func(ctx context.Context, i int) (none T, _ error) {
		if !dial.IsPeerList(addrs[i]) {
			return try(ctx, addrs[i])
		}
		entries, err := dial.For(h).Peers(ctx, addrs[i])
		if err != nil {
			return none, &StepError{addrs[i], StepResolve, err}
		}
		return firstOf(ctx, h, entries, try)
	}, nil)
	if failures == nil {
		return result, nil
	}
	return result, mostHopeful(failures)
}

func mostHopeful[E error](failures []E) E {
	return failures[max(0, slices.IndexFunc(failures, func(err E) bool { return !hopeless(err) }))]
}

// hopeless reports whether waiting cannot cure err.
func hopeless(err error) bool {
	var step *StepError
	return errors.As(err, &step) && (step.Step == StepPeerID || step.Step == StepAddress) ||
		errors.Is(err, ErrNoDescription) || errors.Is(err, swarm.ErrNoTransport) || errors.Is(err, secret.ErrRefused)
}

// reach connects h to the peer that addr names. Names are left to the host, which
// may have a resolver of its own.
func reach(ctx context.Context, h host.Host, addr multiaddr.Multiaddr) (peer.ID, error) {
	transport, id := peer.SplitAddr(addr)
	switch {
	case id == "":
		return "", &StepError{addr, StepAddress, errors.New("it must end in /p2p/ and the peer's ID")}
	case id == h.ID():
		return "", &StepError{addr, StepPeerID, errors.New("that is this node's own peer ID: give another node's address")}
	case manet.IsIPUnspecified(transport):
		return "", &StepError{addr, StepAddress, errors.New("that is where a node listens, and nobody can dial it: put in the IP address or DNS name of the peer's machine")}
	}
	if _, err := dial.For(h).Connect(ctx, peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{transport}}); err != nil {
		return "", explainDial(addr, err)
	}
	return id, nil
}

// explainDial finds the step and one cause in the swarm's report, which lists
// every address that it knew for the peer.
func explainDial(addr multiaddr.Multiaddr, err error) *StepError {
	transport, _ := peer.SplitAddr(addr)
	var report *swarm.DialError
	if !errors.As(err, &report) {
		return explainCause(addr, err)
	}
	var causes []*StepError
	for _, failure := range report.DialErrors {
		if failure.Address.Equal(transport) {
			return explainCause(addr, failure.Cause)
		}
		causes = append(causes, explainCause(addr, failure.Cause))
	}
	switch name := dnsName(transport); {
	case len(causes) > 0:
		return mostHopeful(causes)
	case name != "" && errors.Is(err, swarm.ErrNoGoodAddresses):
		return &StepError{addr, StepResolve, fmt.Errorf("%w for %q: check the name and this machine's DNS", dial.ErrNoEntry, name)}
	case report.Cause != nil:
		err = report.Cause
	}
	return explainCause(addr, err)
}

func explainCause(addr multiaddr.Multiaddr, err error) *StepError {
	var mismatch sec.ErrPeerIDMismatch
	switch {
	case errors.As(err, &mismatch):
		return &StepError{addr, StepPeerID, fmt.Errorf("the node at that address is %s: correct the part after /p2p/", mismatch.Actual)}
	case errors.Is(err, secret.ErrRefused):
		return &StepError{addr, StepNetwork, err}
	case errors.Is(err, swarm.ErrDialToSelf):
		return &StepError{addr, StepAddress, fmt.Errorf("%w: this node itself listens there. For a peer on another machine, give that machine's address, not a loopback one", err)}
	case dial.Remedy(err.Error()) != "":
		return &StepError{addr, StepDial, fmt.Errorf("%w: %s", err, dial.Remedy(err.Error()))}
	case errors.Is(err, swarm.ErrNoTransport):
		return &StepError{addr, StepDial, fmt.Errorf("%w: use /udp/PORT/quic-v1 or /tcp/PORT", err)}
	}
	return &StepError{addr, StepDial, fmt.Errorf("%w: check that the node runs there and that no firewall is in the way", err)}
}

func dnsName(addr multiaddr.Multiaddr) string {
	if len(addr) > 0 && slices.Contains([]int{multiaddr.P_DNS, multiaddr.P_DNS4, multiaddr.P_DNS6, multiaddr.P_DNSADDR}, addr[0].Code()) {
		return addr[0].Value()
	}
	return ""
}
