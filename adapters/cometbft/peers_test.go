package cometbft

import (
	"strings"
	"testing"
	"time"

	"github.com/cometbft/cometbft/consensus"
	"github.com/cometbft/cometbft/p2p"
	cmtconsensus "github.com/cometbft/cometbft/proto/tendermint/consensus"
	"github.com/stretchr/testify/require"
)

func TestAPeerStoppedForAnErrorIsHeldOff(t *testing.T) {
	t.Parallel()
	const holdOff = time.Second
	c := newChain(t, 2)
	judge, validator, full := c.members[0], c.members[1], c.add()
	judge.adapterConfig.HoldOff = holdOff
	c.start()

	for name, misbehave := range map[string]func(*remote){
		"a message that a reactor refuses": func(to *remote) {
			require.True(t, to.Send(p2p.Envelope{ChannelID: consensus.StateChannel, Message: &cmtconsensus.NewRoundStep{Height: -1}}))
		},
		"bytes that are no message": func(to *remote) {
			require.NoError(t, to.link.send(t.Context(), consensus.VoteChannel, []byte("garbage"), true))
		},
	} {
		for _, offender := range []*member{validator, full} {
			c.awaitPeers(judge, 1, 1)
			c.awaitPeers(validator, 1, 1)
			c.awaitPeers(full, 0, 2)
			here, there, began := judge.peer(offender), offender.peer(judge), time.Now()
			stops := strings.Count(judge.log.String(), "Stopping peer for error")
			misbehave(there.(*remote))

			c.await("both sides to start afresh", func() bool {
				return judge.peer(offender) != nil && judge.peer(offender) != here && offender.peer(judge) != nil && offender.peer(judge) != there
			})
			require.GreaterOrEqual(t, judge.peer(offender).(*remote).since.Sub(began), holdOff, name)
			require.Greater(t, strings.Count(judge.log.String(), "Stopping peer for error"), stops, name)
		}
	}
	c.grow(2, c.members...)
}

func TestFullNodesAreBoundedAndValidatorsAreNot(t *testing.T) {
	t.Parallel()
	c := newChain(t, 2)
	hub := c.members[0]
	hub.cometConfig.P2P.MaxNumInboundPeers, hub.cometConfig.P2P.MaxNumOutboundPeers = 1, 0
	hub.start()
	first, second := c.add(), c.add()
	first.start(hub)
	c.awaitPeers(hub, 0, 1)
	second.start(hub)
	require.ErrorIs(t, hub.adapter.peers.refusal(second.id(), false), errFull)
	c.members[1].start(hub)
	c.awaitPeers(hub, 1, 1)
	require.Nil(t, hub.peer(second))

	first.stop()
	c.await("the free place to be taken", func() bool { return hub.peer(second) != nil })
}
