package cometbft

import (
	"fmt"

	"github.com/cometbft/cometbft/consensus"
	"github.com/cometbft/cometbft/mempool"
	"github.com/cometbft/cometbft/p2p"
	"github.com/cometbft/cometbft/p2p/pex"
	"github.com/cosmos/gogoproto/proto"

	"github.com/foggara/foggara/protocols/broadcast"
)

// class is a kind of traffic. It gives a channel its settings, and on a link of
// streams each class has one stream.
type class int

const (
	classVotes class = iota
	classParts
	classMempool
	classOther
	classCount
)

// Coded broadcast weighs 1, so CometBFT's own priorities would let the mempool crowd
// out a block. Short queues keep gossip from sending what a peer has got meanwhile.
var classes = [classCount]struct {
	name       string
	lane       broadcast.Lane
	weight     int
	queueBytes int
}{
	classVotes:   {"cometbft/1/votes", broadcast.Urgent, 1, 1 << 20},
	classParts:   {"cometbft/1/parts", broadcast.Bulk, 2, 1 << 20},
	classMempool: {"cometbft/1/mempool", broadcast.Bulk, 1, 1 << 20},
	classOther:   {"cometbft/1/other", broadcast.Bulk, 1, 4 << 20},
}

func classOf(channel byte) class {
	switch channel {
	case consensus.StateChannel, consensus.VoteChannel, consensus.VoteSetBitsChannel:
		return classVotes
	case consensus.DataChannel:
		return classParts
	case mempool.MempoolChannel:
		return classMempool
	}
	return classOther
}

// route is where one of CometBFT's channels leads.
type route struct {
	reactor p2p.Reactor
	message proto.Message
	maxSize int
}

// routes holds the reactors that are given Foggara's peers, and their channels.
type routes struct {
	reactors []p2p.Reactor
	channels map[byte]route
}

// routesOf leaves out peer exchange, whose addresses are for CometBFT's own transport.
func routesOf(sw *p2p.Switch) routes {
	r := routes{channels: map[byte]route{}}
	for _, reactor := range sw.Reactors() {
		if _, isPEX := reactor.(*pex.Reactor); isPEX {
			continue
		}
		r.reactors = append(r.reactors, reactor)
		for _, c := range reactor.GetChannels() {
			r.channels[c.ID] = route{reactor, c.MessageType, min(c.FillDefaults().RecvMessageCapacity, broadcast.MaxChannelMessageSize)}
		}
	}
	return r
}

// deliver hands a message to its reactor. Reactors panic on some bad input, and
// count on the transport to blame the peer.
func (r route) deliver(from p2p.Peer, channel byte, data []byte) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its reactor panicked: %v", cause)
		}
	}()
	if filter, ok := r.reactor.(p2p.MsgBytesFilter); ok {
		if err := filter.FilterMsgBytes(channel, from, data); err != nil {
			return err
		}
	}
	msg := proto.Clone(r.message)
	if err := proto.Unmarshal(data, msg); err != nil {
		return err
	}
	if wrapped, ok := msg.(p2p.Unwrapper); ok {
		if msg, err = wrapped.Unwrap(); err != nil {
			return err
		}
	}
	r.reactor.Receive(p2p.Envelope{Src: from, ChannelID: channel, Message: msg})
	return nil
}
