package membership

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

// joinTimeout bounds the transfer of a description, which can be large.
const joinTimeout = 2 * time.Minute

// ErrNoDescription is matched by Fetch's error if the peer serves no description.
var ErrNoDescription = errors.New("the peer serves no network.toml: join through another node")

// Fetch dials addr and returns that peer's description of its network, for a
// node that has none yet. The text is only as trustworthy as the peer whose ID
// is in addr. The connection stays open. The error is a *StepError.
func Fetch(ctx context.Context, h host.Host, addr multiaddr.Multiaddr) (description []byte, err error) {
	id, err := reach(ctx, h, addr)
	if err != nil {
		return nil, err
	}
	var reply pb.Description
	err = errHungUp
	// The last connection is the newest, and so the least likely to be dead.
	if conns := h.Network().ConnsToPeer(id); len(conns) > 0 {
		err = streams.Call(ctx, conns[len(conns)-1], joinProtocol, stepTimeout, nil, func(stream *streams.Stream) error {
			stream.Allow(joinTimeout)
			return frame.Read(stream, &reply, MaxDescriptionSize+fieldOverhead)
		})
	}
	switch {
	case err == nil && len(reply.Text) > 0:
		return reply.Text, nil
	case err == nil:
		err = ErrNoDescription
	case ctx.Err() != nil:
		err = ctx.Err()
	case streams.Unsupported(err):
		err = errNotFoggara
	}
	return nil, &StepError{addr, StepFetch, err}
}

func (s *Service) answerJoin(_ context.Context, stream *streams.Stream) error {
	stream.Allow(joinTimeout)
	if _, err := stream.Write(s.description); err != nil {
		return err
	}
	// Waiting for the peer to close keeps the stream counted while it is in flight.
	_ = stream.CloseWrite()
	_, _ = io.CopyN(io.Discard, stream, 1)
	return nil
}
