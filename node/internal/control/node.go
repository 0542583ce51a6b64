package control

import (
	"context"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/internal/dial"
)

type nodeService struct{ Backend }

func (s nodeService) Status(context.Context, *connect.Request[foggarav1.StatusRequest]) (*connect.Response[foggarav1.StatusResponse], error) {
	view := s.Identity.View()
	self := view.Self().Key
	entry, _ := view.Lookup(self)
	targets := s.Broadcaster.Targets()
	res := &foggarav1.StatusResponse{
		PeerId:              s.Host.ID().String(),
		Network:             s.Identity.Network(),
		Validator:           keyString(self),
		ValidatorName:       entry.Name,
		ReachableValidators: uint32(s.Broadcaster.ReachableValidatorCount(targets)),
		OtherValidators:     uint32(len(targets)),
		Peers:               uint32(len(s.Membership.Members())),
	}
	weight := s.Broadcaster.Weight()
	res.ReachableWeight, res.TotalWeight = weight.Reachable, weight.Total
	if slices.Contains(targets, self) {
		res.OtherValidators--
	}
	for _, addr := range s.Node.Addrs() {
		res.Addrs = append(res.Addrs, addr.String())
	}
	for _, warning := range s.Node.Warnings() {
		res.Warnings = append(res.Warnings, validText(warning))
	}
	return connect.NewResponse(res), nil
}

func (s nodeService) Peers(context.Context, *connect.Request[foggarav1.PeersRequest]) (*connect.Response[foggarav1.PeersResponse], error) {
	view := s.Identity.View()
	res := &foggarav1.PeersResponse{}
	for _, id := range s.Membership.Members() {
		conns := s.Host.Network().ConnsToPeer(id)
		if len(conns) == 0 {
			continue
		}
		conn := conns[len(conns)-1]
		entry, _ := view.LookupPeer(id)
		res.Peers = append(res.Peers, &foggarav1.Peer{
			PeerId:        id.String(),
			Addr:          conn.RemoteMultiaddr().String(),
			Validator:     keyString(entry.Key),
			ValidatorName: entry.Name,
			Path:          pathOf(conn),
			Inbound:       conn.Stat().Direction == network.DirInbound,
		})
	}
	slices.SortFunc(res.Peers, func(a, b *foggarav1.Peer) int { return strings.Compare(a.PeerId, b.PeerId) })
	return connect.NewResponse(res), nil
}

func (s nodeService) Connect(ctx context.Context, req *connect.Request[foggarav1.ConnectRequest]) (*connect.Response[foggarav1.ConnectResponse], error) {
	addr, err := multiaddr.NewMultiaddr(req.Msg.Addr)
	if err != nil || !dial.IsPeerList(addr) {
		if addr, _, err = parsePeerAddr(req.Msg.Addr); err != nil {
			return nil, err
		}
	}
	id, err := s.Dial(ctx, addr)
	if err != nil {
		return nil, connect.NewError(connect.CodeUnavailable, err)
	}
	return connect.NewResponse(&foggarav1.ConnectResponse{PeerId: id.String()}), nil
}

// pathOf is empty for no connection.
func pathOf(conn network.Conn) string {
	switch {
	case conn == nil:
		return ""
	case dial.IsCircuit(conn.RemoteMultiaddr()):
		return "relayed"
	}
	return "direct"
}

// parsePeerAddr parses the multiaddr of another node.
func parsePeerAddr(s string) (multiaddr.Multiaddr, peer.ID, error) {
	addr, err := multiaddr.NewMultiaddr(s)
	if err != nil {
		return nil, "", invalid("%w: copy a multiaddr from foggara status on that node", err)
	}
	_, id := peer.SplitAddr(addr)
	if id == "" {
		return nil, "", invalid("the multiaddr %s has no peer ID: add /p2p/ID, as foggara status on that node shows", addr)
	}
	return addr, id, nil
}
