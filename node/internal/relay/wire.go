package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	v2 "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/pb"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/multiformats/go-multiaddr"
	protobuf "google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
)

const (
	tunnelProtocol protocol.ID = "/foggara/tunnel/1"
	// A hop asks a relay for a circuit, and a stop offers one to its far end.
	hopProtocol  protocol.ID = proto.ProtoIDv2Hop
	stopProtocol protocol.ID = proto.ProtoIDv2Stop

	maxMessage = 4 << 10
	// openTimeout bounds the opening of a tunnel, and of each leg of a circuit.
	openTimeout = 5 * time.Second
)

// refusal is the status with which a relay, or the far end, turns a circuit down.
type refusal v2.Status

func (r refusal) Error() string {
	switch v2.Status(r) {
	case v2.Status_PERMISSION_DENIED:
		return "the relay does not carry circuits between these nodes"
	case v2.Status_NO_RESERVATION:
		return "it has no tunnel to that relay now"
	case v2.Status_CONNECTION_FAILED:
		return "the relay cannot reach it"
	}
	return "the relay refuses: " + strings.ToLower(v2.Status(r).String())
}

func statusOf(err error) *v2.Status {
	var r refusal
	switch {
	case err == nil:
		return v2.Status_OK.Enum()
	case errors.As(err, &r):
		return v2.Status(r).Enum()
	}
	return v2.Status_CONNECTION_FAILED.Enum()
}

// answer is a HopMessage or a StopMessage that carries a status.
type answer interface {
	protobuf.Message
	GetStatus() v2.Status
}

// ask sends a request on a new leg, which carries the circuit if there is no error.
func ask(ctx context.Context, p pipe, request protobuf.Message, reply answer) error {
	_ = p.SetDeadline(time.Now().Add(openTimeout))
	disarm := context.AfterFunc(ctx, func() { _ = p.SetDeadline(time.Now()) })
	err := frame.Write(p, request)
	if err == nil {
		err = frame.Read(p, reply, maxMessage)
	}
	switch {
	case !disarm():
		err = ctx.Err()
	case err == nil && reply.GetStatus() != v2.Status_OK:
		err = refusal(reply.GetStatus())
	case err == nil:
		return p.SetDeadline(time.Time{})
	}
	end(p)
	return err
}

// askHop reports whether the relay limits the circuit's time and bytes.
func askHop(ctx context.Context, p pipe, to peer.ID) (limited bool, err error) {
	var reply v2.HopMessage
	err = ask(ctx, p, &v2.HopMessage{Type: v2.HopMessage_CONNECT.Enum(), Peer: &v2.Peer{Id: []byte(to)}}, &reply)
	return reply.Limit != nil, err
}

func askStop(ctx context.Context, p pipe, from peer.ID) error {
	return ask(ctx, p, &v2.StopMessage{Type: v2.StopMessage_CONNECT.Enum(), Peer: &v2.Peer{Id: []byte(from)}}, new(v2.StopMessage))
}

// answerHop reads a request for a circuit, and carries it over the leg from next.
func answerHop(ctx context.Context, p pipe, next func(ctx context.Context, to peer.ID) (pipe, error)) error {
	_ = p.SetDeadline(time.Now().Add(openTimeout))
	var request v2.HopMessage
	if err := frame.Read(p, &request, maxMessage); err != nil {
		return err
	}
	var far pipe
	to, err := peer.IDFromBytes(request.GetPeer().GetId())
	if err != nil || request.GetType() != v2.HopMessage_CONNECT {
		err = refusal(v2.Status_PERMISSION_DENIED) // a tunnel is the only reservation
	} else {
		opening, cancel := context.WithTimeout(ctx, openTimeout)
		far, err = next(opening, to)
		cancel()
	}
	_ = p.SetDeadline(time.Now().Add(openTimeout))
	sent := frame.Write(p, &v2.HopMessage{Type: v2.HopMessage_STATUS.Enum(), Status: statusOf(err)})
	if err != nil {
		log.Debugw("no circuit", "to", to, "err", err)
		return sent
	}
	if sent != nil {
		end(far)
		return sent
	}
	_ = p.SetDeadline(time.Time{})
	splice(ctx, p, far)
	return nil
}

// answerStop accepts the offer of a circuit. Whom it names does not matter, since
// the handshake that follows shows who is there.
func answerStop(p pipe) error {
	_ = p.SetDeadline(time.Now().Add(openTimeout))
	var request v2.StopMessage
	if err := frame.Read(p, &request, maxMessage); err != nil {
		return err
	}
	if request.GetType() != v2.StopMessage_CONNECT {
		return refusal(v2.Status_UNEXPECTED_MESSAGE)
	}
	if err := frame.Write(p, &v2.StopMessage{Type: v2.StopMessage_STATUS.Enum(), Status: statusOf(nil)}); err != nil {
		return err
	}
	return p.SetDeadline(time.Time{})
}

// openLeg opens a stream for a circuit on a connection that is not one itself.
func openLeg(ctx context.Context, conn network.Conn, id protocol.ID) (pipe, error) {
	if dial.IsCircuit(conn.RemoteMultiaddr()) {
		return nil, fmt.Errorf("%s is itself reached through a relay", conn.RemotePeer())
	}
	s, err := streams.Open(ctx, conn, id, openTimeout, nil)
	if err != nil {
		return nil, err
	}
	return s.Detach(), nil
}

// circuitAddr is the address of whoever the relay at addr serves.
func circuitAddr(addr multiaddr.Multiaddr, relay peer.ID) multiaddr.Multiaddr {
	return slices.Concat(addr, multiaddr.StringCast("/p2p/"+relay.String()), dial.AnyCircuit)
}
