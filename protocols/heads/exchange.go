package heads

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/protocols/heads/internal/pb"
)

const (
	// streamTimeout covers a whole stream. What arrived in time is kept, so a
	// large table on a slow link arrives over several.
	streamTimeout = 10 * time.Second

	maxInbound          = 1024 // repair streams being served for peers that are not protected
	maxInboundPerPeer   = 64
	maxInboundPerSource = 2 // of one peer on one topic
)

var (
	errNotJoined = errors.New("the peer is not on the topic")
	errBusy      = errors.New("too many repair streams")
)

// open runs f on a new repair stream, after writing its first frame.
func (t *Topic) open(p peer.ID, digest []byte, f func(*streams.Stream) error) error {
	conn := dial.Direct(t.svc.host, p)
	if conn == nil {
		return network.ErrNoConn
	}
	first := &pb.Open{Network: t.svc.cfg.Network, Topic: t.name, Digest: digest}
	return streams.Call(t.tasks.Context(), conn, repairProtocol, streamTimeout, first, f)
}

// readStatus returns the peer's digest.
func (t *Topic) readStatus(s network.Stream) ([]byte, error) {
	var status pb.Status
	if err := frame.Read(s, &status, maxOpenFrame); err != nil {
		return nil, err
	}
	if !status.Joined {
		return nil, errNotJoined
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.addPeer(s.Conn().RemotePeer())
	return status.Digest, nil
}

func (t *Topic) push(p peer.ID, announcements []Announcement) error {
	return t.open(p, nil, func(s *streams.Stream) error {
		if err := deliver(s, announcements); err != nil {
			return err
		}
		if _, err := t.readStatus(s); err != nil {
			return err
		}
		return awaitEnd(s)
	})
}

// exchange leaves this node and p with the newer of their announcements, for every origin.
func (t *Topic) exchange(p peer.ID) error {
	digest := t.digest()
	return t.open(p, digest, func(s *streams.Stream) error {
		if theirs, err := t.readStatus(s); err != nil || bytes.Equal(theirs, digest) {
			return err
		}
		theirs, err := readInventory(s)
		if err != nil {
			return err
		}
		mine := inventory{have: t.newerThan(theirs.have), want: t.wanted(p, theirs.have)}
		if err := writeInventory(s, mine); err != nil {
			return err
		}
		if theirs, err = readInventory(s); err != nil {
			return err
		}
		if err := t.collect(s, len(mine.want), false); err != nil {
			return err
		}
		return deliver(s, t.lookup(theirs.want))
	})
}

// handler serves the repair streams of every topic.
func (s *Service) handler() network.StreamHandler {
	gate := &streams.Gate{Tasks: s.tasks, Timeout: streamTimeout, PerPeer: maxInboundPerPeer, Strangers: maxInbound, Trusted: s.cfg.Protected}
	return streams.Hello(gate, maxOpenFrame, func(_ context.Context, stream *streams.Stream, open *pb.Open) error {
		t := s.topic(open.Topic)
		if t == nil || open.Network != s.cfg.Network || !t.tasks.Enter() {
			return frame.Write(stream, &pb.Status{})
		}
		defer t.tasks.Exit()
		defer streams.Bind(t.tasks.Context(), stream)()
		return t.serve(stream, open.Digest)
	})
}

// serve is the other side of push and exchange.
func (t *Topic) serve(s network.Stream, theirDigest []byte) error {
	p := s.Conn().RemotePeer()
	t.mu.Lock()
	t.heardFrom(p)
	t.repair.serving[p]++
	busy := t.repair.serving[p] > maxInboundPerSource
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.repair.serving[p]--; t.repair.serving[p] == 0 {
			delete(t.repair.serving, p)
		}
	}()
	if busy {
		return errBusy
	}

	if len(theirDigest) == 0 {
		if err := frame.Write(s, &pb.Status{Joined: true}); err != nil {
			return err
		}
		return t.collect(s, maxPushes, true)
	}
	digest := t.digest()
	if err := frame.Write(s, &pb.Status{Joined: true, Digest: digest}); err != nil || bytes.Equal(digest, theirDigest) {
		return err
	}
	if err := writeInventory(s, inventory{have: t.newerThan(nil)}); err != nil {
		return err
	}
	theirs, err := readInventory(s)
	if err != nil {
		return err
	}
	want := t.wanted(p, theirs.have)
	if err := writeInventory(s, inventory{want: want}); err != nil {
		return err
	}
	if err := deliver(s, t.lookup(theirs.want)); err != nil {
		return err
	}
	return t.collect(s, len(want), false)
}

// collect receives at most limit deliveries, up to the end of the stream.
func (t *Topic) collect(s network.Stream, limit int, pushed bool) error {
	p, news := s.Conn().RemotePeer(), false
	defer func() {
		if news && !pushed {
			t.spread(p)
		}
	}()
	for range limit {
		var d pb.Delivery
		switch err := frame.Read(s, &d, maxDeliveryFrame); {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, frame.ErrTooLarge):
			t.countDrop(p, ErrTooLarge)
			return err
		case err != nil:
			return err
		}
		ttl := 0
		if pushed {
			ttl = int(min(d.Ttl, uint32(t.core.cfg.TTL)))
		}
		// A bad one is counted, and must not hold up those behind it.
		result, _ := t.receive(p, d.Announcement, ttl)
		news = news || result == taken
	}
	return awaitEnd(s)
}

func (t *Topic) digest() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	return bytes.Clone(t.core.held.digest[:])
}

// newerThan lists what is held here and missing from theirs.
func (t *Topic) newerThan(theirs []version) []version {
	byOrigin := make(map[peer.ID]version, len(theirs))
	for _, v := range theirs {
		byOrigin[v.origin] = v
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var newer []version
	for e := range t.core.held.all() {
		if v, ok := byOrigin[e.Origin]; !ok || e.version.after(v) {
			newer = append(newer, e.version)
		}
	}
	return newer
}

func (t *Topic) wanted(p peer.ID, offered []version) []peer.ID {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, v := range offered {
		if t.core.held.lacks(v) {
			t.core.NoteHas(p, v.id)
		}
	}
	return t.core.wanted(offered)
}

// lookup returns each origin's announcement once, however often it is asked for.
func (t *Topic) lookup(origins []peer.ID) []Announcement {
	slices.Sort(origins)
	t.mu.Lock()
	defer t.mu.Unlock()
	var found []Announcement
	for _, origin := range slices.Compact(origins) {
		if e := t.core.held.get(origin); e != nil {
			found = append(found, e.Announcement)
		}
	}
	return found
}
