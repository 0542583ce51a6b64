package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/internal/tasks"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/broadcast"
)

type messagesService struct {
	Backend
	tasks *tasks.Group
}

func (s messagesService) Broadcast(ctx context.Context, req *connect.Request[foggarav1.BroadcastRequest]) (*connect.Response[foggarav1.BroadcastResponse], error) {
	res, err := s.broadcast(ctx, req.Msg.Messages)
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(res), nil
}

func (s messagesService) BroadcastStream(ctx context.Context, stream *connect.BidiStream[foggarav1.BroadcastRequest, foggarav1.BroadcastResponse]) error {
	return answerEach(stream, func(req *foggarav1.BroadcastRequest) (*foggarav1.BroadcastResponse, error) {
		return s.broadcast(ctx, req.Messages)
	})
}

// answerEach serves a stream that has one response for each request.
func answerEach[Req, Res any](stream *connect.BidiStream[Req, Res], answer func(*Req) (*Res, error)) error {
	for {
		req, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		res, err := answer(req)
		if err != nil {
			return err
		}
		if err := stream.Send(res); err != nil {
			return err
		}
	}
}

func (s messagesService) broadcast(ctx context.Context, messages []*foggarav1.OutgoingMessage) (*foggarav1.BroadcastResponse, error) {
	batch, err := s.prepare(messages)
	if err != nil {
		return nil, err
	}
	res := &foggarav1.BroadcastResponse{}
	failed := map[peerstore.Key]bool{}
	for _, out := range batch {
		c, err := s.open(out.route)
		if err != nil {
			return nil, err
		}
		result, err := c.Broadcast(ctx, out.payload, out.targets)
		if err != nil {
			return nil, err
		}
		res.Attempted += uint32(result.Attempted)
		res.Delivered += uint32(result.Delivered)
		res.Failed += uint32(result.Failed)
		res.Skipped += uint32(result.Skipped)
		for _, key := range result.FailedValidators {
			if !failed[key] {
				failed[key] = true
				res.FailedValidators = append(res.FailedValidators, key.String())
			}
		}
	}
	return res, nil
}

type outgoing struct {
	route   route
	payload []byte
	targets []peerstore.Key
}

// prepare checks a whole request before any of it is sent.
func (s messagesService) prepare(messages []*foggarav1.OutgoingMessage) ([]outgoing, error) {
	if len(messages) > maxRequestItems {
		return nil, invalid("the request has %d messages: send at most %d at a time", len(messages), maxRequestItems)
	}
	set, everybody := s.validators(), s.Broadcaster.Targets()
	batch := make([]outgoing, len(messages))
	unopened := map[string]bool{}
	for i, m := range messages {
		r, err := s.route(m.Lane, m.Channel, len(m.Payload))
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		if m.Channel != "" && s.Broadcaster.Channel(m.Channel) == nil {
			if unopened[m.Channel] = true; len(unopened)+len(s.Broadcaster.Channels()) > broadcast.MaxChannels {
				return nil, fmt.Errorf("message %d: %w: the most is %d", i+1, broadcast.ErrTooManyChannels, broadcast.MaxChannels)
			}
		}
		batch[i].route, batch[i].payload = r, m.Payload
		switch {
		case len(m.To) == 0:
			batch[i].targets = everybody
		case i > 0 && slices.Equal(m.To, messages[i-1].To):
			batch[i].targets = batch[i-1].targets
		default:
			if batch[i].targets, err = resolveAll(set, m.To); err != nil {
				return nil, err
			}
		}
	}
	return batch, nil
}

func resolveAll(set func() []peerstore.Validator, names []string) (keys []peerstore.Key, err error) {
	keys = make([]peerstore.Key, len(names))
	for i, name := range names {
		if keys[i], err = resolve(set, name); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

func (s messagesService) Send(ctx context.Context, req *connect.Request[foggarav1.SendRequest]) (*connect.Response[foggarav1.SendResponse], error) {
	r, err := s.route(req.Msg.Lane, req.Msg.Channel, len(req.Msg.Payload))
	if err != nil {
		return nil, err
	}
	target, err := resolve(s.validators(), req.Msg.To)
	if err != nil {
		return nil, err
	}
	// A send that must fail opens no channel.
	if r.channel != "" && s.Broadcaster.Channel(r.channel) == nil {
		if status, _ := s.Broadcaster.Validator(target); status.State != broadcast.Reachable {
			return nil, s.explainRefusal(target, refusals[status.State])
		}
	}
	c, err := s.open(r)
	if err != nil {
		return nil, err
	}
	send := c.Send
	if req.Msg.Wait {
		send = c.SendWait
	}
	if err := send(ctx, target, req.Msg.Payload); err != nil {
		return nil, s.explainRefusal(target, err)
	}
	return connect.NewResponse(&foggarav1.SendResponse{To: target.String(), Lane: foggarav1.Lane(c.Config().Lane)}), nil
}

// refusals is what a send gives for a target in each state.
var refusals = map[broadcast.State]error{
	broadcast.Unknown: broadcast.ErrNotFound, broadcast.Unverified: broadcast.ErrUnverified, broadcast.Unreachable: broadcast.ErrUnreachable,
	broadcast.Self: broadcast.ErrSelf, broadcast.Known: broadcast.ErrNoBinding,
}

// explainRefusal gives the target's state and its reason, which the
// Broadcaster's errors leave out so that a send stays cheap.
func (b Backend) explainRefusal(target peerstore.Key, err error) error {
	if !errors.Is(err, broadcast.ErrNotFound) && !errors.Is(err, broadcast.ErrUnverified) && !errors.Is(err, broadcast.ErrUnreachable) {
		return err
	}
	switch status, ok := b.Broadcaster.Validator(target); {
	case !ok:
		return connect.NewError(connect.CodeNotFound, fmt.Errorf("%s is not in the validator set: see foggara validators", target.Short()))
	case status.Reason == "": // it has come up since
		return err
	default:
		return connect.NewError(codeOf(err), fmt.Errorf("%s is %s: %s: see foggara validators", target.Short(), status.State, validText(status.Reason)))
	}
}

func (s messagesService) WatchPeerings(ctx context.Context, _ *connect.Request[foggarav1.WatchPeeringsRequest], stream *connect.ServerStream[foggarav1.PeeringEvent]) error {
	watcher := s.Broadcaster.Watch()
	defer watcher.Close()
	// The headers go out at once, so that a client knows that it is watching.
	if err := stream.Send(nil); err != nil {
		return err
	}
	for {
		event, err := watcher.Next(ctx)
		if err != nil {
			return err
		}
		if err := stream.Send(peeringEvent(event)); err != nil {
			return err
		}
	}
}

func peeringEvent(event broadcast.Event) *foggarav1.PeeringEvent {
	kind := foggarav1.PeeringEvent_KIND_UP
	if event.Kind == broadcast.Down {
		kind = foggarav1.PeeringEvent_KIND_DOWN
	}
	return &foggarav1.PeeringEvent{
		Kind:      kind,
		Validator: event.Validator.String(),
		PeerId:    event.Peer.String(),
		Peering:   event.Peering,
		Lost:      uint32(event.Lost),
		Reason:    validText(event.Reason),
	}
}

func parseLane(lane foggarav1.Lane) (broadcast.Lane, error) {
	switch lane {
	case foggarav1.Lane_LANE_URGENT:
		return broadcast.Urgent, nil
	case foggarav1.Lane_LANE_BULK:
		return broadcast.Bulk, nil
	default:
		return 0, invalid("there is no lane %d: use LANE_URGENT or LANE_BULK", lane)
	}
}
