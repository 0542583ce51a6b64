package membership

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/multiformats/go-multiaddr"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/secret"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/internal/wait"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

// joinTimeout bounds the transfer of a description, which can be large.
const joinTimeout = 2 * time.Minute

// ErrNoDescription is matched by the error of Fetch and Join if the peer serves no description.
var ErrNoDescription = errors.New("the peer serves no network.toml: join through another node")

// Joined is what a member tells a node that has no network yet. It is only as
// trustworthy as that member.
type Joined struct {
	// From is the member's address.
	From multiaddr.Multiaddr
	// Description is its network.toml.
	Description []byte
	// Validators is its set in force, which may have replaced the one in
	// Description. It is empty if the member does not say.
	Validators []peerstore.Validator
}

// Join asks the members at addrs for their network, and returns the first answer.
// They may start later, so it tries until ctx ends, unless waiting cannot help.
// An address is as for Service.Connect. The connection stays open.
func Join(ctx context.Context, h host.Host, addrs ...multiaddr.Multiaddr) (Joined, error) {
	if len(addrs) == 0 {
		return Joined{}, errors.New("cannot join: no address is given")
	}
	last := fmt.Sprint("no answer from ", addrs)
	for failures := 0; ; failures++ {
		joined, err := fetchAny(ctx, h, addrs)
		switch {
		case err == nil:
			return joined, nil
		case hopeless(err):
			return Joined{}, fmt.Errorf("cannot join: %w", err)
		case ctx.Err() == nil && err.Error() != last:
			last = err.Error()
			log.Warn("cannot join yet, still trying: ", last)
		}
		if !wait.Sleep(ctx, wait.Around(dial.Pause(failures, 0))) {
			return Joined{}, fmt.Errorf("cannot join (%s): %w", last, ctx.Err())
		}
	}
}

// Fetch is one try of Join, for the description alone. The error is a *StepError.
func Fetch(ctx context.Context, h host.Host, addr multiaddr.Multiaddr) (description []byte, err error) {
	joined, err := fetchAny(ctx, h, []multiaddr.Multiaddr{addr})
	return joined.Description, err
}

func fetchAny(ctx context.Context, h host.Host, addrs []multiaddr.Multiaddr) (Joined, error) {
	return firstOf(ctx, h, addrs, func(ctx context.Context, addr multiaddr.Multiaddr) (Joined, error) {
		id, err := reach(ctx, h, addr)
		if err != nil {
			return Joined{}, err
		}
		joined := Joined{From: addr}
		err = errHungUp
		// The last connection is the newest, and so the least likely to be dead.
		if conns := h.Network().ConnsToPeer(id); len(conns) > 0 {
			err = streams.Call(ctx, conns[len(conns)-1], joinProtocol, stepTimeout, nil, joined.read)
		}
		switch {
		case err == nil:
			return joined, nil
		case ctx.Err() != nil:
			err = ctx.Err()
		case streams.Unsupported(err):
			err = errNotFoggara
		}
		return Joined{}, &StepError{addr, StepFetch, secret.Explain(err)}
	})
}

func (j *Joined) read(stream *streams.Stream) (err error) {
	stream.Allow(joinTimeout)
	var reply pb.Description
	if err := frame.Read(stream, &reply, maxDescriptionFrame); err != nil {
		return err
	}
	if j.Description = reply.Text; len(reply.Text) == 0 {
		return ErrNoDescription
	}
	j.Validators, err = decodeSet(reply.Validators)
	return err
}

func (s *Service) answerJoin(_ context.Context, stream *streams.Stream) error {
	stream.Allow(joinTimeout)
	framed, err := s.description.with(s.store.Validators())
	if err != nil {
		return err
	}
	if _, err := stream.Write(framed); err != nil {
		return err
	}
	// Waiting for the peer to close keeps the stream counted while it is in flight.
	_ = stream.CloseWrite()
	_, _ = io.CopyN(io.Discard, stream, 1)
	return nil
}
