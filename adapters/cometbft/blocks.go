package cometbft

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cometbft/cometbft/consensus"
	"github.com/cometbft/cometbft/crypto"
	"github.com/cometbft/cometbft/libs/bits"
	"github.com/cometbft/cometbft/libs/pubsub"
	"github.com/cometbft/cometbft/p2p"
	cmtconsensus "github.com/cometbft/cometbft/proto/tendermint/consensus"
	"github.com/cometbft/cometbft/types"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

const (
	subscriber = "foggara"
	eventQueue = 256
	// expectedRounds is how many rounds of this height, and of the next, have their proposers expected.
	expectedRounds = 3
)

// blocks sends this node's proposals by coded broadcast, gives those of others to
// consensus, and keeps part gossip back meanwhile. It drives a schedule.
type blocks struct {
	*pair
	state *consensus.State
	own   crypto.Address
	wake  chan struct{}

	sent, received, parts atomic.Uint64

	offerMu sync.Mutex
	offered round

	mu       sync.Mutex
	schedule schedule
	entered  wait.Change
}

func newBlocks(p *pair, state *consensus.State, own crypto.PubKey) *blocks {
	return &blocks{pair: p, state: state, own: own.Address(), wake: make(chan struct{}, 1)}
}

func (b *blocks) start() {
	b.tasks.Go(b.receive)
	b.tasks.Go(b.follow)
	b.tasks.Go(func(ctx context.Context) {
		b.subscribe(ctx, types.EventQueryNewRoundStep, func(any) {})
	})
	b.tasks.Go(func(ctx context.Context) {
		b.subscribe(ctx, types.EventQueryCompleteProposal, func(e any) { b.announce(e.(types.EventDataCompleteProposal)) })
	})
}

// subscribe calls handle and wakes follow for each event. The bus cancels a
// subscriber that falls behind, which then only has to look at the state again.
func (b *blocks) subscribe(ctx context.Context, query pubsub.Query, handle func(any)) {
	bus := b.comet.EventBus()
	for ctx.Err() == nil && bus.IsRunning() {
		events, err := bus.Subscribe(ctx, subscriber, query, eventQueue)
		if err != nil {
			return
		}
		for open := true; open; {
			wait.Signal(b.wake)
			select {
			case e := <-events.Out():
				handle(e.Data())
			case <-events.Canceled():
				open = false
			case <-ctx.Done():
				open = false
			}
		}
		_ = bus.Unsubscribe(context.WithoutCancel(ctx), subscriber, query)
	}
}

// announce tells peers that this node has every part, so that they send none.
// NewValidBlock is CometBFT's own way to say which parts a node has, and says no more.
func (b *blocks) announce(e types.EventDataCompleteProposal) {
	if e.Round > 0 {
		if p := b.state.GetRoundState().Proposal; p == nil || proposedAgain(p) {
			return
		}
	}
	header := e.BlockID.PartSetHeader
	all := bits.NewBitArrayFromFn(int(header.Total), func(int) bool { return true })
	b.sw.TryBroadcast(p2p.Envelope{ChannelID: consensus.StateChannel, Message: &cmtconsensus.NewValidBlock{
		Height: e.Height, Round: e.Round, BlockPartSetHeader: header.ToProto(), BlockParts: all.ToProto(),
	}})
}

// proposedAgain blocks are left to gossip: a peer that hears of a node's parts before
// it has sent the proposal does not send the earlier prevotes that justify it.
func proposedAgain(p *types.Proposal) bool { return p.POLRound >= 0 }

func (b *blocks) receive(ctx context.Context) {
	for {
		m, err := b.node.Coded().Receive(ctx)
		if err != nil {
			return
		}
		p, err := parseProposal(m.From, m.Payload)
		if err != nil {
			b.log.Info("Dropped a coded message that is no proposal", "origin", m.From.Short(), "err", err)
			continue
		}
		b.mu.Lock()
		if b.comet.ConsensusReactor().WaitSync() {
			b.schedule.dropBelow(p.Height - 1) // consensus will begin near the newest
		}
		b.schedule.add(p)
		b.mu.Unlock()
		wait.Signal(b.wake)
	}
}

// follow keeps the schedule in step with consensus.
func (b *blocks) follow(ctx context.Context) {
	defer b.node.Coded().Expect(nil)
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.wake:
		}
		if b.comet.ConsensusReactor().WaitSync() {
			continue
		}
		b.offer(ctx)
		b.enterRound()
		b.mu.Lock()
		p, ok := b.schedule.due()
		if ok {
			b.schedule.keepBack(p, time.Now().Add(b.cfg.PartsAfter))
		}
		b.mu.Unlock()
		if ok {
			b.received.Add(1)
			// An empty ID would mean that the proposal is this node's own.
			_ = b.state.SetProposalAndBlock(p.Proposal, nil, p.parts, p2p.ID(p.origin.Short()))
		}
	}
}

// enterRound notes a new round, and lets only proposers around it use coded broadcast.
func (b *blocks) enterRound() {
	rs := b.state.GetRoundState()
	now := round{rs.Height, rs.Round}
	b.mu.Lock()
	before, previous := b.schedule.now, b.schedule.proposer
	b.mu.Unlock()
	if now == before {
		return
	}
	expected := append(proposers(rs.Validators), proposers(b.state.GetState().NextValidators)...)
	b.node.Coded().Expect(append(expected, previous))
	b.mu.Lock()
	defer b.mu.Unlock()
	b.schedule.enter(now, expected[0])
	b.entered.Notify()
}

// proposers returns those of a set's next rounds. A key that Foggara refuses is zero.
func proposers(set *types.ValidatorSet) (keys []peerstore.Key) {
	set = set.Copy()
	for range expectedRounds {
		key, _ := Key(set.GetProposer().PubKey)
		keys = append(keys, key)
		set.IncrementProposerPriority(1)
	}
	return keys
}

// offer broadcasts this round's proposal, once, if it is this node's and is whole.
func (b *blocks) offer(ctx context.Context) {
	if b.cfg.PartsOnly {
		return
	}
	b.offerMu.Lock()
	defer b.offerMu.Unlock()
	rs := b.state.GetRoundState()
	p := proposal{Proposal: rs.Proposal, parts: rs.ProposalBlockParts}
	if p.Proposal == nil || p.round() == b.offered || proposedAgain(p.Proposal) ||
		!bytes.Equal(rs.Validators.GetProposer().Address, b.own) ||
		!p.parts.HasHeader(p.BlockID.PartSetHeader) || !p.parts.IsComplete() {
		return
	}
	b.offered = p.round()
	payload, err := p.marshal()
	if err == nil {
		_, err = b.node.Coded().Broadcast(ctx, payload)
	}
	if err != nil {
		b.log.Info("The block goes by part gossip", "height", p.Height, "round", p.Round, "err", err)
		return
	}
	b.sent.Add(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.schedule.keepBack(p, time.Now().Add(b.cfg.PartsAfter))
}

// stillNeeds waits while coded broadcast may bring r the block, and reports whether
// the part must be sent. Gossip would spin on a refusal, and never repeat a part
// that was dropped at once.
func (b *blocks) stillNeeds(r *remote, part *cmtconsensus.BlockPart) bool {
	peerState, ok := r.Get(types.PeerStateKey).(*consensus.PeerState)
	if entry, _ := b.node.Identity().View().Lookup(r.link.validator()); !ok || entry.Leaving {
		return true
	}
	block := peerState.GetRoundState().ProposalBlockPartSetHeader
	if until, _ := b.partsAfter(block); until.IsZero() {
		b.offer(r.ctx) // gossip may see this node's proposal before follow does
	}
	for {
		at := peerState.GetRoundState()
		if at.Height != part.Height || at.Round != part.Round || at.ProposalBlockParts.GetIndex(int(part.Part.Index)) {
			return false
		}
		until, entered := b.partsAfter(block)
		linkedLater := r.since.After(until.Add(-b.cfg.PartsAfter))
		if linkedLater || !time.Now().Before(until) || !at.ProposalBlockPartSetHeader.Equals(block) {
			return true
		}
		select {
		case <-r.ctx.Done():
			return true
		case <-r.progress:
		case <-entered:
		case <-time.After(time.Until(until)):
		}
	}
}

func (b *blocks) partsAfter(block types.PartSetHeader) (until time.Time, entered <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.schedule.partsAfter(block), b.entered.Next()
}
