package membership

import (
	"io"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

func TestMalformedExchangesAreResetAndHarmNothing(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		n, one := net.node(options{}), &pb.Offer{Ids: make([]byte, statement.IDSize)}
		for name, c := range map[string]struct {
			id       protocol.ID
			messages []proto.Message
		}{
			"no network":          {helloProtocol, []proto.Message{&pb.Hello{}}},
			"half a key hash":     {helloProtocol, []proto.Message{&pb.Hello{Network: testNetwork, KeyHashes: make([]byte, 4)}}},
			"many key hashes":     {helloProtocol, []proto.Message{&pb.Hello{Network: testNetwork, KeyHashes: make([]byte, (maxKeyHashes+1)*keyHashSize)}}},
			"a long hello":        {helloProtocol, []proto.Message{&pb.Hello{Network: testNetwork, Card: make([]byte, maxHelloSize)}}},
			"silence":             {helloProtocol, nil},
			"half an ID":          {statementsProtocol, []proto.Message{&pb.Offer{Ids: make([]byte, 8)}}},
			"many IDs":            {statementsProtocol, []proto.Message{&pb.Offer{Ids: make([]byte, (maxOfferIDs+1)*statement.IDSize)}}},
			"no statement":        {statementsProtocol, []proto.Message{one, &pb.Delivery{}}},
			"too many statements": {statementsProtocol, []proto.Message{one, &pb.Delivery{Statements: make([][]byte, 2)}}},
			"a long delivery":     {statementsProtocol, []proto.Message{one, &pb.Delivery{Statements: [][]byte{make([]byte, maxDeliverySize)}}}},
		} {
			_, err := io.ReadAll(send(t, net.host(), n, c.id, c.messages...))
			require.ErrorIs(t, err, network.ErrReset, name)
		}
		require.Empty(t, n.Members())
		requireIdle(t, n)
		net.node(options{}).connect(n)
	})
}

func FuzzMessages(f *testing.F) {
	id := make([]byte, statement.IDSize)
	for _, m := range []proto.Message{&pb.Hello{Network: "n", KeyHashes: []byte("8 bytes.and more"), AllKeys: true}, &pb.Want{Ids: id}} {
		data, err := proto.Marshal(m)
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if hello := new(pb.Hello); proto.Unmarshal(data, hello) == nil {
			if interest, err := checkHello(hello); err == nil {
				encodeInterest(hello, interest)
				again, err := checkHello(hello)
				require.NoError(t, err)
				require.True(t, interest.Equal(again))
			}
		}
		if want := new(pb.Want); proto.Unmarshal(data, want) == nil {
			if delivery, err := deliver(want, map[statement.ID][]byte{{}: {1}}); err == nil {
				require.Equal(t, id, want.Ids)
				require.Len(t, delivery.Statements, 1)
			}
		}
	})
}
