package cometbft

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cometbft/cometbft/consensus"
	"github.com/cometbft/cometbft/libs/service"
	"github.com/cometbft/cometbft/p2p"
	cmtblocksync "github.com/cometbft/cometbft/proto/tendermint/blocksync"
	cmtconsensus "github.com/cometbft/cometbft/proto/tendermint/consensus"
	"github.com/cosmos/gogoproto/proto"

	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
)

const (
	// sendTimeout is how long Send waits for room, as on CometBFT's own transport.
	sendTimeout = 10 * time.Second
	// blockTimeout is the same for a block, after which blocksync asks another peer.
	blockTimeout = 30 * time.Second
)

// errStopped ends a peer that the switch has stopped, and errBadMessage one that it will.
var (
	errStopped    = errors.New("CometBFT stopped the peer for an error")
	errBadMessage = errors.New("bad message")
)

// link carries CometBFT's channels to one peer. It loses nothing until it ends, and
// then ends for both sides, since CometBFT never sends a live peer anything twice.
type link interface {
	// send queues data, and waits for room until ctx ends if waits is set.
	send(ctx context.Context, channel byte, data []byte, waits bool) error
	// run calls deliver for each message, until that fails, the link ends or ctx does.
	run(ctx context.Context, deliver func(channel byte, data []byte) error) error
	// validator is the key of a link that is a peering, and zero for any other.
	validator() peerstore.Key
	ip() net.IP
}

// remote is a link as CometBFT's switch and reactors see it.
type remote struct {
	service.BaseService
	peers *peers
	link  link
	info  p2p.DefaultNodeInfo
	since time.Time

	ctx      context.Context
	end      context.CancelCauseFunc
	removed  chan struct{} // closed once the switch has forgotten it
	progress chan struct{} // signalled when it has said where it is in consensus

	values        sync.Map
	removalFailed atomic.Bool
}

func newRemote(ctx context.Context, ps *peers, l link, info p2p.DefaultNodeInfo) *remote {
	r := &remote{peers: ps, link: l, info: info, since: time.Now(), removed: make(chan struct{}), progress: make(chan struct{}, 1)}
	r.ctx, r.end = context.WithCancelCause(ctx)
	r.BaseService = *service.NewBaseService(nil, "Peer", r)
	return r
}

func (r *remote) onChannels() bool { return !r.link.validator().IsZero() }

func (r *remote) Send(e p2p.Envelope) bool {
	part, isPart := e.Message.(*cmtconsensus.BlockPart)
	if !isPart || !r.onChannels() {
		return r.send(e, sendTimeout)
	}
	if !r.peers.blocks.stillNeeds(r, part) {
		return true
	}
	r.peers.blocks.parts.Add(1)
	return r.send(e, sendTimeout)
}

func (r *remote) TrySend(e p2p.Envelope) bool {
	// Blocksync counts on a queue of 1,000 blocks, and stalls when one is dropped.
	// Waiting holds up only this peer's further requests.
	if _, isBlock := e.Message.(*cmtblocksync.BlockResponse); isBlock {
		return r.send(e, blockTimeout)
	}
	return r.send(e, 0)
}

func (r *remote) send(e p2p.Envelope, patience time.Duration) bool {
	if _, ours := r.peers.routes.channels[e.ChannelID]; !ours || r.ctx.Err() != nil || !r.info.HasChannel(e.ChannelID) {
		return false
	}
	msg := e.Message
	if inner, ok := msg.(p2p.Wrapper); ok {
		msg = inner.Wrap()
	}
	ctx := r.ctx
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	data, err := proto.Marshal(msg)
	if err == nil {
		err = r.link.send(ctx, e.ChannelID, data, patience > 0)
	}
	if err != nil {
		r.peers.log.Debug("Message not sent", "peer", r, "channel", e.ChannelID, "err", err)
		return false
	}
	r.peers.cfg.Metrics.PeerSendBytesTotal.With(r.labels(e.ChannelID)...).Add(float64(len(data)))
	return true
}

func (r *remote) deliver(channel byte, data []byte) error {
	r.peers.cfg.Metrics.PeerReceiveBytesTotal.With(r.labels(channel)...).Add(float64(len(data)))
	if err := r.peers.routes.channels[channel].deliver(r, channel, data); err != nil {
		return fmt.Errorf("%w on channel %#x: %w", errBadMessage, channel, err)
	}
	if channel == consensus.StateChannel {
		wait.Signal(r.progress)
	}
	return nil
}

func (r *remote) labels(channel byte) []string {
	return []string{"peer_id", string(r.ID()), "chID", fmt.Sprintf("%#x", channel)}
}

func (r *remote) OnStop()          { r.end(errStopped) }
func (r *remote) FlushStop()       { r.end(errStopped) }
func (r *remote) CloseConn() error { return nil }

func (r *remote) ID() p2p.ID                  { return r.info.ID() }
func (r *remote) NodeInfo() p2p.NodeInfo      { return r.info }
func (r *remote) String() string              { return fmt.Sprintf("Peer{Foggara %s}", r.ID()) }
func (r *remote) RemoteIP() net.IP            { return r.link.ip() }
func (r *remote) RemoteAddr() net.Addr        { return &net.TCPAddr{IP: r.link.ip()} }
func (r *remote) SocketAddr() *p2p.NetAddress { return &p2p.NetAddress{ID: r.ID(), IP: r.link.ip()} }

func (r *remote) Status() p2p.ConnectionStatus {
	return p2p.ConnectionStatus{Duration: time.Since(r.since)}
}

// IsOutbound is true so that the switch keeps its inbound places for its own transport.
func (r *remote) IsOutbound() bool { return true }

// IsPersistent is false, or the switch would dial the peer by TCP.
func (r *remote) IsPersistent() bool { return false }

func (r *remote) Set(key string, value any) { r.values.Store(key, value) }

func (r *remote) Get(key string) any {
	value, _ := r.values.Load(key)
	return value
}

func (r *remote) SetRemovalFailed()      { r.removalFailed.Store(true) }
func (r *remote) GetRemovalFailed() bool { return r.removalFailed.Load() }
