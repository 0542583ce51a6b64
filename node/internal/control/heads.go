package control

import (
	"context"
	"strings"
	"time"

	"connectrpc.com/connect"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/protocols/heads"
)

// firstLookTimeout is how long a silent peer may delay the first GetHeads on a topic.
const firstLookTimeout = 2 * time.Second

type headsService struct {
	Backend
	topics *topicList
}

func (s headsService) Announce(ctx context.Context, req *connect.Request[foggarav1.AnnounceRequest]) (*connect.Response[foggarav1.AnnounceResponse], error) {
	if strings.HasPrefix(req.Msg.Topic, logTopicPrefix) {
		return nil, invalid("topics that start with %q are reserved for logs: use another topic", logTopicPrefix)
	}
	topic, fresh, err := s.topics.join(req.Msg.Topic)
	if err != nil {
		return nil, err
	}
	if err := topic.Announce(req.Msg.Heads...); err != nil {
		if fresh {
			_ = s.topics.leave(req.Msg.Topic) // a refused call leaves no topic behind
		}
		return nil, err
	}
	if err := topic.Flush(ctx); err != nil {
		return nil, err
	}
	own, _ := topic.LatestOf(s.Host.ID())
	return connect.NewResponse(&foggarav1.AnnounceResponse{Announced: originHeads(own)}), nil
}

func (s headsService) GetHeads(ctx context.Context, req *connect.Request[foggarav1.GetHeadsRequest]) (*connect.Response[foggarav1.GetHeadsResponse], error) {
	topic, fresh, err := s.topics.join(req.Msg.Topic)
	if err != nil {
		return nil, err
	}
	if fresh {
		ctx, cancel := context.WithTimeout(ctx, firstLookTimeout)
		defer cancel()
		_ = topic.Sync(ctx) // what has arrived by then is the answer
	}
	res := &foggarav1.GetHeadsResponse{}
	for _, a := range topic.Latest() {
		res.Origins = append(res.Origins, originHeads(a))
	}
	return connect.NewResponse(res), nil
}

func (s headsService) WatchHeads(ctx context.Context, req *connect.Request[foggarav1.WatchHeadsRequest], stream *connect.ServerStream[foggarav1.OriginHeads]) error {
	topic, _, err := s.topics.join(req.Msg.Topic)
	if err != nil {
		return err
	}
	watcher := topic.Watch()
	defer watcher.Close()
	// The headers go out at once, also on a topic with no heads.
	for err = stream.Send(nil); err == nil; {
		var a heads.Announcement
		if a, err = watcher.Next(ctx); err == nil {
			err = stream.Send(originHeads(a))
		}
	}
	return err
}

func (s headsService) ListTopics(context.Context, *connect.Request[foggarav1.ListTopicsRequest]) (*connect.Response[foggarav1.ListTopicsResponse], error) {
	res := &foggarav1.ListTopicsResponse{}
	for _, topic := range s.Heads.Topics() {
		stats := topic.Stats()
		drops := map[string]uint64{}
		for reason, count := range stats.Drops {
			drops[string(reason)] = count
		}
		res.Topics = append(res.Topics, &foggarav1.TopicStatus{
			Topic: topic.Name(), Peers: uint32(stats.Peers), Origins: uint32(stats.Origins), Drops: drops,
		})
	}
	return connect.NewResponse(res), nil
}

func (s headsService) LeaveTopic(_ context.Context, req *connect.Request[foggarav1.LeaveTopicRequest]) (*connect.Response[foggarav1.LeaveTopicResponse], error) {
	if err := s.topics.leave(req.Msg.Topic); err != nil {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.LeaveTopicResponse{}), nil
}

func originHeads(a heads.Announcement) *foggarav1.OriginHeads {
	return &foggarav1.OriginHeads{Origin: a.Origin.String(), Timestamp: a.Timestamp, Heads: a.Heads}
}
