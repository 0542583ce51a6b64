package membership

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

// The protocols, whose messages are in internal/pb/membership.proto.
const (
	helloProtocol      protocol.ID = "/foggara/membership/1"
	statementsProtocol protocol.ID = "/foggara/statements/1"
	joinProtocol       protocol.ID = "/foggara/join/1"
)

// MaxDescriptionSize is the length in bytes of the longest description.
const MaxDescriptionSize = 32 << 20

const (
	maxHelloSize    = 96 << 10
	maxKeyHashes    = 8192
	maxOfferIDs     = 1024
	maxDeliverySize = 64 << 10
	fieldOverhead   = 8 // a protobuf tag and length
	maxIDListSize   = maxOfferIDs*statement.IDSize + fieldOverhead
	keyHashSize     = 8

	// stepTimeout bounds one message of an exchange, with the wait for it.
	stepTimeout = 30 * time.Second
)

var errMalformed = errors.New("malformed membership message")

func encodeInterest(hello *pb.Hello, in statement.Interest) {
	if hello.AllKeys = in.All; len(in.Keys) > maxKeyHashes {
		hello.AllKeys = true
		return
	}
	hello.KeyHashes = make([]byte, 0, len(in.Keys)*keyHashSize)
	for _, key := range in.Keys {
		hello.KeyHashes = binary.BigEndian.AppendUint64(hello.KeyHashes, uint64(key))
	}
}

// checkHello checks hello's bounds and returns its interest.
func checkHello(hello *pb.Hello) (statement.Interest, error) {
	in := statement.Interest{All: hello.AllKeys}
	if n := len(hello.Network); n == 0 || n > peerstore.MaxNetworkSize {
		return in, fmt.Errorf("%w: a network name of %d bytes", errMalformed, n)
	}
	if n := len(hello.KeyHashes); n%keyHashSize != 0 || n > maxKeyHashes*keyHashSize {
		return in, fmt.Errorf("%w: %d bytes of key hashes", errMalformed, n)
	}
	in.Keys = make([]statement.KeyHash, 0, len(hello.KeyHashes)/keyHashSize)
	for key := range slices.Chunk(hello.KeyHashes, keyHashSize) {
		in.Keys = append(in.Keys, statement.KeyHash(binary.BigEndian.Uint64(key)))
	}
	slices.Sort(in.Keys)
	return in, nil
}

func encodeIDs(ids []statement.ID) []byte {
	out := make([]byte, 0, len(ids)*statement.IDSize)
	for _, id := range ids {
		out = append(out, id[:]...)
	}
	return out
}

func decodeIDs(data []byte) ([]statement.ID, error) {
	if len(data)%statement.IDSize != 0 || len(data) > maxOfferIDs*statement.IDSize {
		return nil, fmt.Errorf("%w: %d bytes of statement IDs", errMalformed, len(data))
	}
	ids := make([]statement.ID, 0, len(data)/statement.IDSize)
	for id := range slices.Chunk(data, statement.IDSize) {
		ids = append(ids, statement.ID(id))
	}
	return ids, nil
}
