package control

import (
	"context"
	"encoding/base64"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/peerstore"
)

type codedService struct{ Backend }

// requestBytes fits the largest payload in base64, which may be above what other calls take.
func (s codedService) requestBytes() int {
	return max(base64.StdEncoding.EncodedLen(s.Coded.MaxPayload())+1<<10, maxRequestBytes)
}

func (s codedService) Broadcast(ctx context.Context, req *connect.Request[foggarav1.CodedBroadcastRequest]) (*connect.Response[foggarav1.CodedBroadcastResponse], error) {
	result, err := s.Coded.Broadcast(ctx, req.Msg.Payload)
	if err != nil {
		return nil, err
	}
	res := &foggarav1.CodedBroadcastResponse{
		Attempted: uint32(result.Attempted), Delivered: uint32(result.Delivered),
		Failed: uint32(result.Failed), Skipped: uint32(result.Skipped), Relays: uint32(result.Relays),
	}
	for _, key := range result.FailedValidators {
		res.FailedValidators = append(res.FailedValidators, key.String())
	}
	for _, key := range result.SkippedValidators {
		res.SkippedValidators = append(res.SkippedValidators, key.String())
	}
	return connect.NewResponse(res), nil
}

func (s codedService) Receive(ctx context.Context, req *connect.Request[foggarav1.CodedReceiveRequest]) (*connect.Response[foggarav1.CodedReceiveResponse], error) {
	waiting := ctx
	if req.Msg.Wait != nil {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, req.Msg.Wait.AsDuration())
		defer cancel()
	}
	got, err := s.Coded.Receive(waiting)
	switch {
	case err == nil:
		entry, _ := s.Identity.View().Lookup(got.From)
		message := &foggarav1.CodedMessage{From: got.From.String(), FromName: entry.Name, Payload: got.Payload, Dropped: uint32(got.Dropped)}
		return connect.NewResponse(&foggarav1.CodedReceiveResponse{Message: message}), nil
	case ctx.Err() == nil && waiting.Err() != nil:
		return connect.NewResponse(&foggarav1.CodedReceiveResponse{}), nil
	}
	return nil, err
}

func (s codedService) Expect(_ context.Context, req *connect.Request[foggarav1.CodedExpectRequest]) (*connect.Response[foggarav1.CodedExpectResponse], error) {
	names := req.Msg.Origins
	if len(names) > peerstore.MaxValidators {
		return nil, invalid("the request has %d origins, and a set has at most %d", len(names), peerstore.MaxValidators)
	}
	set, origins := s.validators(), make([]peerstore.Key, len(names))
	for i, name := range names {
		var err error
		if origins[i], err = resolve(set, name); err != nil {
			return nil, err
		}
	}
	if req.Msg.Everybody {
		if len(names) > 0 {
			return nil, invalid("give either origins or everybody")
		}
		origins = nil
	}
	s.Coded.Expect(origins)
	return connect.NewResponse(&foggarav1.CodedExpectResponse{}), nil
}

func (s codedService) Status(context.Context, *connect.Request[foggarav1.CodedStatusRequest]) (*connect.Response[foggarav1.CodedStatusResponse], error) {
	stats := s.Coded.Stats()
	return connect.NewResponse(&foggarav1.CodedStatusResponse{
		MaxPayload: uint32(s.Coded.MaxPayload()), InboxMessages: uint32(stats.InboxMessages), Dropped: stats.Drops.InboxFull,
	}), nil
}
