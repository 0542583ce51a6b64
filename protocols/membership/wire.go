package membership

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

// The protocols, whose messages are in internal/pb/membership.proto.
const (
	// HelloProtocol is the network check.
	HelloProtocol protocol.ID = "/foggara/membership/1"
	// RecordsProtocol spreads cards and bindings.
	RecordsProtocol protocol.ID = "/foggara/records/1"
	// JoinProtocol serves the network's description.
	JoinProtocol protocol.ID = "/foggara/join/1"
)

// MaxDescriptionSize is the length in bytes of the longest description.
const MaxDescriptionSize = 32 << 20

const (
	maxHelloSize    = 96 << 10
	maxTopics       = 8192
	maxOfferIDs     = 1024
	maxDeliverySize = 64 << 10
	fieldOverhead   = 8 // a protobuf tag and length
	maxIDListSize   = maxOfferIDs*peerstore.RecordIDSize + fieldOverhead
	topicSize       = 8

	// stepTimeout bounds one message of an exchange, with the wait for it.
	stepTimeout = 30 * time.Second
)

var errMalformed = errors.New("malformed membership message")

func encodeInterest(hello *pb.Hello, in peerstore.Interest) {
	if hello.AllTopics = in.All; len(in.Topics) > maxTopics {
		hello.AllTopics = true
		return
	}
	hello.Topics = make([]byte, 0, len(in.Topics)*topicSize)
	for _, topic := range in.Topics {
		hello.Topics = binary.BigEndian.AppendUint64(hello.Topics, uint64(topic))
	}
}

// checkHello checks hello's bounds and returns its interest.
func checkHello(hello *pb.Hello) (peerstore.Interest, error) {
	in := peerstore.Interest{All: hello.AllTopics}
	if n := len(hello.Network); n == 0 || n > peerstore.MaxNetworkSize {
		return in, fmt.Errorf("%w: a network name of %d bytes", errMalformed, n)
	}
	if n := len(hello.Topics); n%topicSize != 0 || n > maxTopics*topicSize {
		return in, fmt.Errorf("%w: %d bytes of topics", errMalformed, n)
	}
	in.Topics = make([]peerstore.Topic, 0, len(hello.Topics)/topicSize)
	for topic := range slices.Chunk(hello.Topics, topicSize) {
		in.Topics = append(in.Topics, peerstore.Topic(binary.BigEndian.Uint64(topic)))
	}
	slices.Sort(in.Topics)
	return in, nil
}

func encodeIDs(ids []peerstore.RecordID) []byte {
	out := make([]byte, 0, len(ids)*peerstore.RecordIDSize)
	for _, id := range ids {
		out = append(out, id[:]...)
	}
	return out
}

func decodeIDs(data []byte) ([]peerstore.RecordID, error) {
	if len(data)%peerstore.RecordIDSize != 0 || len(data) > maxOfferIDs*peerstore.RecordIDSize {
		return nil, fmt.Errorf("%w: %d bytes of record IDs", errMalformed, len(data))
	}
	ids := make([]peerstore.RecordID, 0, len(data)/peerstore.RecordIDSize)
	for id := range slices.Chunk(data, peerstore.RecordIDSize) {
		ids = append(ids, peerstore.RecordID(id))
	}
	return ids, nil
}

// exchange runs f on a new stream of conn itself. The host would pick the
// peer's busiest connection, which after a crash is the dead one.
func exchange(ctx context.Context, conn network.Conn, id protocol.ID, f func(network.Stream) error) error {
	opening, cancel := context.WithTimeout(network.WithAllowLimitedConn(ctx, "membership"), stepTimeout)
	defer cancel()
	stream, err := conn.NewStream(opening)
	if err != nil {
		return err
	}
	return use(ctx, stream, func(stream network.Stream) error {
		if err := stream.SetProtocol(id); err != nil {
			return err
		}
		if err := multistream.SelectProtoOrFail(id, stream); err != nil {
			return err
		}
		return f(stream)
	})
}

// use runs f on stream and frees it. The end of ctx interrupts f.
func use(ctx context.Context, stream network.Stream, f func(network.Stream) error) error {
	defer context.AfterFunc(ctx, func() { _ = stream.Reset() })()
	nextStep(stream)
	if err := f(stream); err != nil {
		_ = stream.Reset()
		return err
	}
	_ = stream.Close()
	return nil
}

func nextStep(stream network.Stream) { _ = stream.SetDeadline(time.Now().Add(stepTimeout)) }

// unsupported reports whether err says that the peer lacks the protocol.
func unsupported(err error) bool { return errors.Is(err, multistream.ErrNotSupported[protocol.ID]{}) }
