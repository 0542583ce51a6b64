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
		result, err := s.Broadcaster.BroadcastToValidators(ctx, out.message, out.targets)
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
	message broadcast.Message
	targets []peerstore.Key
}

// prepare checks a whole request before any of it is sent.
func (s messagesService) prepare(messages []*foggarav1.OutgoingMessage) ([]outgoing, error) {
	if len(messages) > maxRequestItems {
		return nil, invalid("the request has %d messages: send at most %d at a time", len(messages), maxRequestItems)
	}
	set, everybody := s.validators(), s.Broadcaster.Targets()
	batch := make([]outgoing, len(messages))
	for i, m := range messages {
		lane, err := parseLane(m.Lane)
		if err != nil {
			return nil, err
		}
		if len(m.Payload) > broadcast.MaxMessageSize {
			return nil, fmt.Errorf("message %d has %d bytes: %w", i+1, len(m.Payload), broadcast.ErrTooLarge)
		}
		batch[i].message = broadcast.Message{Lane: lane, Payload: m.Payload}
		switch {
		case len(m.To) == 0:
			batch[i].targets = everybody
		case i > 0 && slices.Equal(m.To, messages[i-1].To):
			batch[i].targets = batch[i-1].targets
		default:
			batch[i].targets = make([]peerstore.Key, len(m.To))
			for j, name := range m.To {
				if batch[i].targets[j], err = resolve(set, name); err != nil {
					return nil, err
				}
			}
		}
	}
	return batch, nil
}

func (s messagesService) Send(ctx context.Context, req *connect.Request[foggarav1.SendRequest]) (*connect.Response[foggarav1.SendResponse], error) {
	lane, err := parseLane(req.Msg.Lane)
	if err != nil {
		return nil, err
	}
	target, err := resolve(s.validators(), req.Msg.To)
	if err != nil {
		return nil, err
	}
	if err := s.Broadcaster.SendToValidator(ctx, target, broadcast.Message{Lane: lane, Payload: req.Msg.Payload}); err != nil {
		return nil, s.explainRefusal(target, err)
	}
	return connect.NewResponse(&foggarav1.SendResponse{To: target.String()}), nil
}

// explainRefusal gives the target's state and its reason, which the
// Broadcaster's errors leave out so that a send stays cheap.
func (s messagesService) explainRefusal(target peerstore.Key, err error) error {
	if !errors.Is(err, broadcast.ErrNotFound) && !errors.Is(err, broadcast.ErrUnverified) && !errors.Is(err, broadcast.ErrUnreachable) {
		return err
	}
	all := s.Broadcaster.Validators()
	i := slices.IndexFunc(all, func(v broadcast.Status) bool { return v.Key == target })
	switch {
	case i < 0:
		return connect.NewError(connect.CodeNotFound, fmt.Errorf("%s is not in the validator set: see foggara validators", target.Short()))
	case all[i].Reason == "": // it has come up since
		return err
	default:
		return connect.NewError(codeOf(err), fmt.Errorf("%s is %s: %s: see foggara validators", target.Short(), all[i].State, validText(all[i].Reason)))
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
		kind := foggarav1.PeeringEvent_KIND_UP
		if event.Kind == broadcast.Down {
			kind = foggarav1.PeeringEvent_KIND_DOWN
		}
		err = stream.Send(&foggarav1.PeeringEvent{
			Kind:      kind,
			Validator: event.Validator.String(),
			PeerId:    event.Peer.String(),
			Peering:   event.Peering,
			Lost:      uint32(event.Lost),
			Reason:    validText(event.Reason),
		})
		if err != nil {
			return err
		}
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
