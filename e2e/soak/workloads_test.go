package soak

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/testnet"
)

// workloads use the protocols that a seed drew. The others' fields are nil, but for
// messages, which always watches the peerings.
type workloads struct {
	*soak
	liars     *liars
	messages  *messages
	proposals *proposals
	requests  *requests
	heads     *gossip
	log       *history
	failover  *failover
	shared    *shared
}

func startWorkloads(s *soak, liars *liars) *workloads {
	w := &workloads{soak: s, liars: liars, messages: startMessages(s)}
	watchIdentities(s)
	if s.has(withLog) {
		w.log = startLog(s)
	}
	if s.has(withCoded) {
		w.proposals = startProposals(s)
	}
	if s.has(withRequests) {
		w.requests = startRequests(s)
	}
	if s.has(withStreams) {
		startStreams(s)
	}
	if s.has(withHeads) {
		w.heads = startHeads(s)
	}
	if s.has(withPubsub) {
		startPubsub(s)
	}
	if s.has(withFailover) {
		w.failover = startFailover(s)
	}
	if s.has(withSnapshots) {
		startSnapshots(s)
	}
	if s.has(withShared) {
		w.shared = startShared(s)
	}
	return w
}

// finishAmongLiars requires progress of the honest nodes. The validators in set have peerings.
func (w *workloads) finishAmongLiars(set []string) {
	honest := slices.DeleteFunc(slices.Clone(set), w.lies)
	if w.has(withMessages) {
		w.messages.finish(set)
	}
	if w.has(withRequests) && len(honest) > 1 {
		w.overOnePeering("the last request", honest[0], honest[1], w.requests.ask)
	}
	if w.has(withStreams) && len(honest) > 1 {
		w.overOnePeering("the last stream", honest[1], honest[0], w.dialStream)
	}
	if w.has(withCoded) && len(honest) > 1 {
		w.proposals.finish(honest)
	}
	if w.has(withShared) {
		w.await(settleLimit, "the shared log", w.shared.disagreement)
		w.did(withShared)
	}
	for f, name := range map[feature]string{withLog: testnet.LogName, withFailover: failoverLog} {
		if w.has(f) {
			w.await(settleLimit, "the honest nodes' log "+name, func() string { return w.logDisagreement(name, w.honest(), false) })
		}
	}
	if w.has(withHeads) {
		w.await(settleLimit, "the honest nodes' heads", func() string { return w.heads.disagreement(w.honest()) })
	}
	if w.has(withSnapshots) {
		w.finishSnapshots(w.liars)
	}
}

// overOnePeering requires an exchange to succeed. It gets a second try only if the
// peering ended under it, as one may for a silence from before the heal.
func (w *workloads) overOnePeering(what, from, to string, exchange func(context.Context, *testnet.Member, *node.Node, *testnet.Member) error) {
	self, other := w.net.Member(from), w.net.Member(to)
	conn := func() network.Conn { return self.Node().Broadcaster().Conn(other.Key()) }
	before := conn()
	err := exchange(w.t.Context(), self, self.Node(), other)
	if err != nil {
		if time.Sleep(peeringLimit); conn() != before {
			err = exchange(w.t.Context(), self, self.Node(), other)
		}
	}
	w.check(err, what)
}

// finish requires all nodes to agree, once nobody lies.
func (w *workloads) finish() {
	if w.has(withLog) {
		w.log.reformed.Store(true)
		w.await(settleLimit, "the log", w.log.disagreement)
		w.log.audit()
	}
	if w.has(withFailover) {
		w.await(settleLimit, "the failover log", func() string { return w.logDisagreement(failoverLog, w.net.Members(), false) })
		w.failover.audit()
	}
	if w.has(withHeads) {
		w.await(settleLimit, "heads", func() string { return w.heads.disagreement(w.net.Members()) })
		w.did(withHeads)
	}
}
