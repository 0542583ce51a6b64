package dhtguard

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	dhtpb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/dial"
	"github.com/foggara/foggara/internal/frame"
)

var (
	errTooLarge = errors.New("DHT request too large")
	errStranger = errors.New("this node dials no strangers")
)

// guardedHost is the host as the DHT sees it.
type guardedHost struct {
	host.Host
	policy *dial.Policy
}

func (h guardedHost) Connect(ctx context.Context, to peer.AddrInfo) error {
	if !h.policy.MayExplore(to.ID) && dial.Direct(h, to.ID) == nil {
		return errStranger
	}
	return h.Host.Connect(ctx, peer.AddrInfo{ID: to.ID, Addrs: h.policy.Dialable(to.Addrs)})
}

func (h guardedHost) NewStream(ctx context.Context, to peer.ID, ids ...protocol.ID) (network.Stream, error) {
	if !h.policy.MayExplore(to) {
		ctx = network.WithNoDial(ctx, errStranger.Error())
	}
	return h.Host.NewStream(ctx, to, ids...)
}

func (h guardedHost) SetStreamHandler(id protocol.ID, handle network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(s network.Stream) { handle(&guardedStream{Stream: s, policy: h.policy}) })
}

// guardedStream is one on which the DHT answers. It follows the length prefixes of
// what passes through it.
type guardedStream struct {
	network.Stream
	policy *dial.Policy
	prefix []byte // the part of a length read so far
	body   int    // bytes until the next length
	answer []byte // the part of an answer written so far
}

func (s *guardedStream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		if s.body > 0 {
			skip := min(s.body, len(rest))
			s.body, rest = s.body-skip, rest[skip:]
			continue
		}
		s.prefix, rest = append(s.prefix, rest[0]), rest[1:]
		size, width := binary.Uvarint(s.prefix)
		if width < 0 || size > MaxRequest {
			return 0, errTooLarge
		}
		if width > 0 {
			s.prefix, s.body = s.prefix[:0], int(size)
		}
	}
	return n, err
}

// Write takes out of each answer the addresses that its reader may not be told.
// The DHT itself gives everybody all that the peerstore has.
func (s *guardedStream) Write(p []byte) (int, error) {
	s.answer = append(s.answer, p...)
	size, width := binary.Uvarint(s.answer)
	if width <= 0 || uint64(len(s.answer)-width) < size {
		return len(p), nil
	}
	var answer dhtpb.Message
	err := proto.Unmarshal(s.answer[width:], &answer)
	if s.answer = nil; err != nil {
		return 0, err
	}
	for _, about := range slices.Concat(answer.CloserPeers, answer.ProviderPeers) {
		told := s.policy.Tellable(s.Conn(), peer.AddrInfo{ID: peer.ID(about.Id), Addrs: about.Addresses()})
		about.Addrs = nil
		for _, addr := range told {
			about.Addrs = append(about.Addrs, addr.Bytes())
		}
	}
	return len(p), frame.Write(s.Stream, &answer)
}
