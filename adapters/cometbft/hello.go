package cometbft

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	abci "github.com/cometbft/cometbft/abci/types"
	"github.com/cometbft/cometbft/crypto"
	"github.com/cometbft/cometbft/crypto/ed25519"
	"github.com/cometbft/cometbft/p2p"
	cmtp2p "github.com/cometbft/cometbft/proto/tendermint/p2p"
	p2pcrypto "github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/text"
	"github.com/foggara/foggara/protocols/direct"
)

const (
	helloTimeout = 10 * time.Second
	// A refused hello is repeated, since the peer may attach later or find room.
	firstRetry, slowestRetry = 100 * time.Millisecond, 5 * time.Second
)

var errIncompatible = errors.New("incompatible peer")

// nodeID is what CometBFT calls a Foggara peer. For an Ed25519 node key it is the
// ID that CometBFT itself derives, so a node that uses one key for both has one ID.
func nodeID(id peer.ID) p2p.ID {
	if key, err := id.ExtractPublicKey(); err == nil && key.Type() == p2pcrypto.Ed25519 {
		if raw, err := key.Raw(); err == nil {
			return p2p.PubKeyToID(ed25519.PubKey(raw))
		}
	}
	sum := sha256.Sum256([]byte(id))
	return p2p.ID(hex.EncodeToString(sum[:crypto.AddressSize]))
}

// hello exchanges NodeInfo with a peer, by the request of that name.
func (p *pair) hello(ctx context.Context, id peer.ID, name string) (info p2p.DefaultNodeInfo, err error) {
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	own, err := p.ownInfo()
	if err != nil {
		return info, err
	}
	reply, err := p.node.Direct().RequestPeer(ctx, id, name, own)
	if err != nil {
		return info, err
	}
	return p.checkInfo(ctx, id, reply)
}

// answerHello serves the request of that name, if accept agrees to the peer.
func (p *pair) answerHello(name string, accept func(peer.ID, p2p.DefaultNodeInfo) error) error {
	return p.node.Direct().Handle(name, func(ctx context.Context, r direct.Request) ([]byte, error) {
		if p.tasks.Cancelled() {
			return nil, direct.ErrClosed
		}
		info, err := p.checkInfo(ctx, r.Peer, r.Payload)
		if err == nil {
			err = accept(r.Peer, info)
		}
		if err != nil {
			return nil, err
		}
		return p.ownInfo()
	}, direct.ForMembers())
}

func (p *pair) ownInfo() ([]byte, error) {
	info := p.comet.NodeInfo().(p2p.DefaultNodeInfo).ToProto()
	info.ListenAddr = ""
	return info.Marshal()
}

// checkInfo applies the checks of CometBFT's own handshake.
func (p *pair) checkInfo(ctx context.Context, id peer.ID, data []byte) (p2p.DefaultNodeInfo, error) {
	info, err := parseInfo(id, data)
	if err == nil {
		err = p.comet.NodeInfo().CompatibleWith(info)
	}
	if err != nil {
		return info, fmt.Errorf("%w: %.300s", errIncompatible, text.Clean(err.Error()))
	}
	if p.comet.Config().FilterPeers {
		reply, err := p.comet.ProxyApp().Query().Query(ctx, &abci.RequestQuery{Path: "/p2p/filter/id/" + string(info.ID())})
		if err != nil || reply.IsErr() {
			return info, errors.New("the application's peer filter refuses it")
		}
	}
	return info, nil
}

// parseInfo takes no ID from the peer's word, and no address, which Validate would resolve.
func parseInfo(id peer.ID, data []byte) (info p2p.DefaultNodeInfo, err error) {
	if len(data) > p2p.MaxNodeInfoSize() {
		return info, fmt.Errorf("its NodeInfo has %d bytes, and the limit is %d", len(data), p2p.MaxNodeInfoSize())
	}
	var wire cmtp2p.DefaultNodeInfo
	if err := wire.Unmarshal(data); err != nil {
		return info, err
	}
	if info, err = p2p.DefaultNodeInfoFromToProto(&wire); err != nil {
		return info, err
	}
	info.DefaultNodeID, info.ListenAddr = nodeID(id), "0.0.0.0:0"
	return info, info.Validate()
}

// refusals logs why a peer has no link, once for each reason in a row.
type refusals struct{ last string }

func (r *refusals) note(p *pair, id peer.ID, err error) {
	if err.Error() == r.last || p.tasks.Cancelled() {
		return
	}
	r.last = err.Error()
	if refused := new(direct.HandlerError); errors.As(err, &refused) || errors.Is(err, errIncompatible) {
		p.log.Info("No link to a member", "peer", id, "err", err)
	} else {
		p.log.Debug("No link to a member", "peer", id, "err", err)
	}
}
