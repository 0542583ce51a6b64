package control

import (
	"context"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/protocols/gossip"
)

type pubsubService struct{ gossip *gossip.Service }

func (s pubsubService) Publish(ctx context.Context, req *connect.Request[foggarav1.PublishRequest]) (*connect.Response[foggarav1.PublishResponse], error) {
	if n := len(req.Msg.Payloads); n > maxRequestItems {
		return nil, invalid("the request has %d messages: send at most %d at a time", n, maxRequestItems)
	}
	peers, err := s.gossip.Publish(ctx, req.Msg.Topic, req.Msg.Payloads...)
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.PublishResponse{Peers: uint32(peers)}), nil
}

func (s pubsubService) Subscribe(ctx context.Context, req *connect.Request[foggarav1.SubscribeRequest], stream *connect.ServerStream[foggarav1.PubSubMessage]) error {
	sub, err := s.gossip.Subscribe(req.Msg.Topic)
	if err != nil {
		return err
	}
	defer sub.Close()
	// The headers go out at once, and say that the subscription is in place.
	for err = stream.Send(nil); err == nil; {
		var m gossip.Message
		if m, err = sub.Next(ctx); err == nil {
			err = stream.Send(&foggarav1.PubSubMessage{From: m.From.String(), Payload: m.Payload, Missed: m.Missed})
		}
	}
	return err
}
