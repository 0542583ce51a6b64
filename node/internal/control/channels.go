package control

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	foggarav1 "github.com/foggara/foggara/api/foggara/v1"
	"github.com/foggara/foggara/protocols/broadcast"
)

type channelsService struct{ Backend }

func (s channelsService) OpenChannel(_ context.Context, req *connect.Request[foggarav1.OpenChannelRequest]) (*connect.Response[foggarav1.OpenChannelResponse], error) {
	asked := req.Msg.GetChannel()
	lane, err := parseLane(asked.GetLane())
	if err != nil {
		return nil, err
	}
	number := func(n uint64) int { return int(min(n, math.MaxInt)) }
	c, err := s.openChannel(broadcast.ChannelConfig{
		Name: asked.GetName(), Lane: lane, Weight: number(uint64(asked.GetWeight())), MaxMessageSize: number(asked.GetMaxMessageBytes()),
		QueueMessages: number(asked.GetQueueMessages()), QueueBytes: number(asked.GetQueueBytes()),
		InboxBytes: number(asked.GetInboxBytes()), RateLimit: number(asked.GetRateLimit()),
	})
	if err != nil {
		return nil, err
	}
	// Merging changes nothing if each setting that was asked for is in force.
	open, merged := channelConfig(c), channelConfig(c)
	if proto.Merge(merged, asked); !proto.Equal(open, merged) || open.Lane != asked.Lane {
		return nil, fmt.Errorf("%q: %w, with other settings: close it first", c.Name(), broadcast.ErrChannelExists)
	}
	return connect.NewResponse(&foggarav1.OpenChannelResponse{Channel: open}), nil
}

// openChannel returns the channel of that name, and opens it with cfg if need be.
func (b Backend) openChannel(cfg broadcast.ChannelConfig) (*broadcast.Channel, error) {
	for {
		if c := b.Broadcaster.Channel(cfg.Name); c != nil {
			return c, nil
		}
		if c, err := b.Broadcaster.OpenChannel(cfg); !errors.Is(err, broadcast.ErrChannelExists) {
			return c, err
		}
	}
}

func (s channelsService) named(name string) (*broadcast.Channel, error) {
	if c := s.Broadcaster.Channel(name); c != nil {
		return c, nil
	}
	return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("no channel %.64q is open: see foggara channels", name))
}

func (s channelsService) CloseChannel(_ context.Context, req *connect.Request[foggarav1.CloseChannelRequest]) (*connect.Response[foggarav1.CloseChannelResponse], error) {
	c, err := s.named(req.Msg.Name)
	if err != nil {
		return nil, err
	}
	return connect.NewResponse(&foggarav1.CloseChannelResponse{}), c.Close()
}

func (s channelsService) ListChannels(context.Context, *connect.Request[foggarav1.ListChannelsRequest]) (*connect.Response[foggarav1.ListChannelsResponse], error) {
	res := &foggarav1.ListChannelsResponse{}
	for _, c := range s.Broadcaster.Channels() {
		stats := c.Stats()
		res.Channels = append(res.Channels, &foggarav1.ChannelStatus{
			Channel: channelConfig(c), Queued: uint64(stats.QueuedMessages), Unread: uint64(stats.InboxMessages),
			Sent: stats.SentMessages, Received: stats.ReceivedMessages,
		})
	}
	slices.SortFunc(res.Channels, func(a, b *foggarav1.ChannelStatus) int { return strings.Compare(a.Channel.Name, b.Channel.Name) })
	return connect.NewResponse(res), nil
}

func (s channelsService) Flush(ctx context.Context, req *connect.Request[foggarav1.FlushRequest]) (*connect.Response[foggarav1.FlushResponse], error) {
	targets, err := resolveAll(s.validators(), req.Msg.To)
	if err != nil {
		return nil, err
	}
	channels := []*broadcast.Channel{s.Broadcaster.Lane(broadcast.Urgent), s.Broadcaster.Lane(broadcast.Bulk)}
	if req.Msg.Channel != "" {
		c, err := s.named(req.Msg.Channel)
		if err != nil {
			return nil, err
		}
		channels = []*broadcast.Channel{c}
	}
	// At once, since a peering that ends before its flush begins would go unreported.
	flushes, ctx := errgroup.WithContext(ctx)
	for _, c := range channels {
		flushes.Go(func() error { return c.Flush(ctx, targets...) })
	}
	return connect.NewResponse(&foggarav1.FlushResponse{}), flushes.Wait()
}

func (s channelsService) EndPeering(_ context.Context, req *connect.Request[foggarav1.EndPeeringRequest]) (*connect.Response[foggarav1.EndPeeringResponse], error) {
	key, err := resolve(s.validators(), req.Msg.Validator)
	if err != nil {
		return nil, err
	}
	holdOff := req.Msg.HoldOff.AsDuration()
	if holdOff < 0 {
		return nil, invalid("the time to hold it off is negative: give 0 or more")
	}
	if err := s.Broadcaster.Disconnect(key, req.Msg.Reason, holdOff); err != nil {
		return nil, s.explainRefusal(key, err)
	}
	return connect.NewResponse(&foggarav1.EndPeeringResponse{Validator: key.String()}), nil
}

func channelConfig(c *broadcast.Channel) *foggarav1.ChannelConfig {
	cfg := c.Config()
	return &foggarav1.ChannelConfig{
		Name: cfg.Name, Lane: foggarav1.Lane(cfg.Lane), Weight: uint32(cfg.Weight), MaxMessageBytes: uint64(cfg.MaxMessageSize),
		QueueMessages: uint64(cfg.QueueMessages), QueueBytes: uint64(cfg.QueueBytes), InboxBytes: uint64(cfg.InboxBytes), RateLimit: uint64(cfg.RateLimit),
	}
}

// route is where a message goes: a lane, or a channel that may be yet to open.
type route struct {
	lane    broadcast.Lane
	channel string
}

// route checks a message, and changes nothing.
func (b Backend) route(lane foggarav1.Lane, channel string, size int) (r route, err error) {
	if r.lane, err = parseLane(lane); err != nil {
		return r, err
	}
	limit := broadcast.MaxMessageSize
	if r.channel = channel; channel != "" {
		if c := b.Broadcaster.Channel(channel); c == nil {
			err = broadcast.ChannelConfig{Name: channel}.Check()
		} else if limit = c.Config().MaxMessageSize; r.lane > c.Config().Lane {
			// A request cannot tell urgent from no lane at all, so only bulk can conflict.
			err = fmt.Errorf("%q: %w, on the urgent lane: name no lane, or close it first", channel, broadcast.ErrChannelExists)
		}
	}
	if err == nil && size > limit {
		err = fmt.Errorf("%w: %d bytes, the limit is %d", broadcast.ErrTooLarge, size, limit)
	}
	return r, err
}

func (b Backend) open(r route) (*broadcast.Channel, error) {
	if r.channel == "" {
		return b.Broadcaster.Lane(r.lane), nil
	}
	return b.openChannel(broadcast.ChannelConfig{Name: r.channel, Lane: r.lane})
}
