package broadcast

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/broadcast/internal/pb"
	"github.com/foggara/foggara/protocols/broadcast/internal/tally"
	"github.com/foggara/foggara/protocols/flow"
)

const (
	maxLaneHello = 256
	slots        = tally.Lanes + MaxChannels
)

// errChannelClosed is a reader's word that it has closed its channel.
var errChannelClosed = errors.New("it closed the channel")

// carrier is the streams that carry one peering's messages: one for each
// direction of each lane, and of each channel that is in use. What they bring
// goes to the inboxes, which outlive them. The Service's mu guards all changes.
type carrier struct {
	channels bool // the peer has them
	writers  [slots]atomic.Pointer[writer]
	readers  map[*Channel]*flow.Reader
	retired  uint64                   // the bytes that came through earlier readers
	claimed  [tally.Lanes]atomic.Bool // the peer has opened this lane
	opened   atomic.Int32             // lane streams, of both directions
}

// writer is one channel's queue to the peer.
type writer struct {
	*flow.Writer
	channel *Channel
}

// writer returns c's queue, or nil if it has none.
func (l *carrier) writer(c *Channel) *writer {
	if w := l.writers[c.slot].Load(); w != nil && w.channel == c {
		return w
	}
	return nil
}

// addWriter makes c's queue, which takes messages while its stream opens. It needs mu.
func (p *peering) addWriter(c *Channel) *writer {
	s, w := c.s, &writer{channel: c}
	cfg := flow.WriterConfig{
		Scope: c.cfg.Name, Weight: c.cfg.Weight, Budget: s.cfg.Budget,
		Queue:  flow.Limits{Operations: c.cfg.QueueMessages, Bytes: uint64(c.cfg.QueueBytes)},
		OnEnd:  func(err error) { p.writerEnded(w, err) },
		OnNote: func([]byte) error { return errChannelClosed },
	}
	if c.isLane() {
		cfg.OnNote = nil
	}
	if c.cfg.Lane == Bulk {
		cfg.Pacer = s.cfg.Pacer
	}
	w.Writer = flow.PrepareWriter(cfg)
	p.carrier.writers[c.slot].Store(w)
	return w
}

// queue returns c's queue to the peer. A channel gets one with its first message.
func (p *peering) queue(c *Channel) (*writer, error) {
	if w := p.carrier.writer(c); w != nil {
		return w, nil
	}
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	switch w := p.carrier.writer(c); {
	case w != nil:
		return w, nil
	case c.closing.Load():
		return nil, ErrClosed
	case p.remote.live.Load() != p:
		return nil, ErrUnreachable
	case !p.carrier.channels:
		return nil, ErrNoChannels
	}
	w := p.addWriter(c)
	p.tasks.Go(func(ctx context.Context) { p.openStream(ctx, w) })
	return w, nil
}

func (p *peering) openStream(ctx context.Context, w *writer) {
	c, began := w.channel, time.Now()
	id, hello := channelProtocol, proto.Message(&pb.ChannelHello{Peering: p.id, Name: c.cfg.Name})
	if c.isLane() {
		id, hello = laneProtocol, &pb.LaneHello{Peering: p.id, Lane: uint32(c.cfg.Lane)}
	}
	err := streams.Call(ctx, p.conn, id, c.s.cfg.Timeout, hello, func(stream *streams.Stream) error {
		defer stream.Detach()
		if !c.isLane() {
			_ = stream.SetDeadline(time.Time{}) // the peer answers when it opens the channel
		}
		return w.Start(stream.Stream)
	})
	switch {
	case err != nil && !c.isLane():
		p.writerEnded(w, err)
	case err != nil:
		if time.Since(began) >= c.s.cfg.Timeout {
			err = fmt.Errorf("%w for %v", errSilent, c.s.cfg.Timeout)
		}
		p.fail(fmt.Errorf("opening the %s lane: %w", c.cfg.Lane, err))
	case c.isLane():
		p.carrier.opened.Add(1)
	}
}

// writerEnded ends the peering too, unless w is a channel's and has lost nothing.
// So a gap always comes with a Down event.
func (p *peering) writerEnded(w *writer, err error) {
	c := w.channel
	if c.isLane() {
		p.fail(err)
		return
	}
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	switch {
	case p.remote.live.Load() != p || p.carrier.writer(c) != w:
	case w.Stop() > 0:
		p.end(fmt.Sprintf("channel %s: %s", c.cfg.Name, endReason(err)))
	default:
		c.sent = c.sent.Add(w.Stats().Accepted)
		p.carrier.writers[c.slot].Store(nil)
		p.tasks.Go(func(context.Context) { _ = w.Close() })
	}
}

// stopWriters counts what an ended peering has sent, and returns how much of it
// may be lost. It needs mu.
func (p *peering) stopWriters() (lost uint64) {
	for slot := range p.carrier.writers {
		if w := p.carrier.writers[slot].Load(); w != nil {
			c, unreceipted := w.channel, w.Stop()
			lost += unreceipted
			c.drops[dropPeeringEnded].Add(unreceipted)
			c.sent = c.sent.Add(w.Stats().Accepted)
			if c.isLane() {
				p.remote.sent[slot] = p.remote.sent[slot].Add(w.Stats().Accepted)
			}
		}
	}
	return lost
}

// acceptLane hands a lane that the peer opened to its peering.
func (s *Service) acceptLane(ctx context.Context, stream *streams.Stream, hello *pb.LaneHello) error {
	p := s.enterPeering(ctx, stream.Conn(), hello.Peering)
	if p == nil {
		return errNoPeering
	}
	defer p.tasks.Exit()
	if hello.Lane >= tally.Lanes || p.carrier.claimed[hello.Lane].Swap(true) {
		return errNoPeering
	}
	err := p.read(s.channels[hello.Lane], stream)
	if err == nil {
		p.carrier.opened.Add(1)
	}
	return err
}

// acceptChannel holds a channel's stream, unanswered and so without credit,
// until this node has opened the channel.
func (s *Service) acceptChannel(ctx context.Context, stream *streams.Stream, hello *pb.ChannelHello) error {
	p := s.enterPeering(ctx, stream.Conn(), hello.Peering)
	if p == nil {
		return errNoPeering
	}
	defer p.tasks.Exit()
	c := s.Channel(hello.Name)
	if c == nil || c.closing.Load() {
		if c = s.awaitChannel(p.tasks.Context(), hello.Name, stream); c == nil {
			return errors.New("the stream of a channel that is not open has ended")
		}
	}
	p.closeReader(c) // the peer has closed the channel, and opened it again
	stream.Allow(handshakeTimeout)
	return p.read(c, stream)
}

// awaitChannel returns nil if ctx ends, or the stream ends or brings a byte. It
// is read meanwhile, or a peer could fill the transport's buffers and leave them full.
func (s *Service) awaitChannel(ctx context.Context, name string, stream *streams.Stream) (c *Channel) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_ = stream.SetDeadline(time.Time{})
	read := make(chan error, 1)
	go func() {
		_, err := stream.Read(make([]byte, 1))
		read <- err
		cancel()
	}()
	s.mu.Lock()
	err := s.opened.Until(ctx, &s.mu, func() bool {
		c = s.named(name)
		return c != nil && !c.closing.Load()
	})
	s.mu.Unlock()
	stream.Allow(0)
	if interrupted, ok := errors.AsType[net.Error](<-read); err != nil || !ok || !interrupted.Timeout() {
		return nil
	}
	return c
}

var errNoPeering = errors.New("no peering waits for this stream")

// enterPeering joins the tasks of the peering that a stream names, once that can
// take messages. It returns nil if there is none.
func (s *Service) enterPeering(ctx context.Context, conn network.Conn, id uint64) *peering {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	// A stream may overtake the answer to this node's hello.
	if p := s.findPeering(conn, id); p != nil && p.await(ctx, p.up) && p.await(ctx, p.after) && p.tasks.Enter() {
		return p
	}
	return nil
}

// read takes the peer's messages on c from stream to their inbox.
func (p *peering) read(c *Channel, stream *streams.Stream) error {
	s := c.s
	in := s.inboxes.of(c.mailbox, p.remote.key)
	if in == nil {
		return errNoPeering
	}
	onEnd := func(err error) {
		// For any other end of a channel's stream, its writer knows whether something was lost.
		if c.isLane() {
			p.fail(err)
		} else if errors.Is(err, flow.ErrProtocol) || errors.Is(err, flow.ErrStalled) {
			p.fail(fmt.Errorf("channel %s: %w", c.cfg.Name, err))
		}
	}
	r, err := flow.NewReader(stream.Stream, flow.ReaderConfig{Scope: c.cfg.Name, MaxItem: c.cfg.MaxMessageSize, Inbox: in.Inbox, Tag: p.number, OnEnd: onEnd})
	if err != nil {
		p.fail(err)
		return err
	}
	stream.Detach()
	s.mu.Lock()
	if p.carrier.readers[c] = r; c.closing.Load() {
		defer p.closeReader(c)
	}
	s.mu.Unlock()
	return nil
}

func (p *peering) closeReader(c *Channel) {
	c.s.mu.Lock()
	r := p.carrier.readers[c]
	if r != nil {
		p.carrier.retired += r.Progress()
		delete(p.carrier.readers, c)
	}
	c.s.mu.Unlock()
	if r != nil {
		_ = r.Close()
	}
}

// closeChannel ends c's streams in good order, if the peer allows that before ctx ends.
func (p *peering) closeChannel(ctx context.Context, c *Channel) {
	c.s.mu.Lock()
	w, r := p.carrier.writer(c), p.carrier.readers[c]
	c.s.mu.Unlock()
	if w != nil {
		_ = w.Flush(ctx)
		p.writerEnded(w, errors.New("this node closed it with messages on the way"))
	}
	if r != nil {
		r.Note(nil) // it brings the last receipt along, which a reset would not
		p.await(ctx, r.Done())
		p.closeReader(c)
	}
}

// received counts the bytes of all the peer's messages.
func (p *peering) received() uint64 {
	p.remote.s.mu.Lock()
	defer p.remote.s.mu.Unlock()
	bytes := p.carrier.retired
	for _, r := range p.carrier.readers {
		bytes += r.Progress()
	}
	return bytes
}

// closeStreams follows the end of the peering's tasks.
func (p *peering) closeStreams() {
	for slot := range p.carrier.writers {
		if w := p.carrier.writers[slot].Load(); w != nil {
			_ = w.Close()
		}
	}
	p.remote.s.mu.Lock()
	readers := slices.Collect(maps.Values(p.carrier.readers))
	p.remote.s.mu.Unlock()
	for _, r := range readers {
		_ = r.Close()
	}
}
