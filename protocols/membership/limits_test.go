package membership

import (
	"bytes"
	"crypto/rand"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/frame"
	"github.com/foggara/foggara/internal/hosttest"
	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/membership/internal/pb"
)

// cardOf returns the card of a new node that key is bound to.
func cardOf(t testing.TB, key peerstore.Signer) []byte {
	store, err := peerstore.Open(peerstore.Config{Network: testNetwork, NodeKey: hosttest.NodeKey(t)})
	require.NoError(t, err)
	defer store.Close()
	b, err := peerstore.Bind(key, testNetwork, store.ID())
	require.NoError(t, err)
	require.NoError(t, store.SetBinding(b))
	return store.OwnCard()
}

// send opens a stream from a plain host, as a client in another language would.
func send(t *testing.T, from host.Host, to testNode, id protocol.ID, messages ...proto.Message) network.Stream {
	t.Helper()
	hosttest.Connect(t, from, to.host)
	stream, err := from.NewStream(t.Context(), to.host.ID(), id)
	require.NoError(t, err)
	for _, m := range messages {
		_ = frame.Write(stream, m) // a refusal shows in the next read
	}
	return stream
}

func TestAClientNeedsOnlyTheNetworksName(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		n, client := net.node(options{set: set, signer: keys[0]}), net.host()
		var reply pb.Hello
		require.NoError(t, frame.Read(send(t, client, n, helloProtocol, &pb.Hello{Network: testNetwork}), &reply, maxHelloSize))
		require.Equal(t, testNetwork, reply.Network)
		require.Equal(t, n.store.OwnCard(), reply.Card)

		// It serves neither of the streams that this makes the node open.
		require.NoError(t, n.store.SetValidators(nil))
		require.NoError(t, n.store.ClaimPin(keys[0].Key()))
		time.Sleep(5 * time.Minute)
		require.True(t, n.IsMember(client.ID()))
		requireIdle(t, n)
	})
}

// requireIdle fails if any connection has a goroutine, a timer or a stream in hand.
func requireIdle(t *testing.T, n testNode) {
	t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, nb := range n.neighbours {
		require.False(t, nb.working)
		require.Nil(t, nb.retry)
		require.Zero(t, nb.inbound)
	}
	require.Empty(t, n.fetches.pending)
}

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

func TestAConnectionHasFewStreamsInHand(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		n, client := net.node(options{}), net.host()
		for i := range maxInbound + 1 {
			id := bytes.Repeat([]byte{byte(i)}, statement.IDSize)
			err := frame.Read(send(t, client, n, statementsProtocol, &pb.Offer{Ids: id}), new(pb.Want), maxIDListSize)
			require.Equal(t, i == maxInbound, err != nil)
		}
	})
}

func TestAnOfferNeverDeliveredDelaysAStatementOnlyBriefly(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, peerstore.Ed25519, 1)
		n, relay, validator := net.node(options{set: set}), net.node(options{}), net.node(options{set: set, signer: keys[0]})
		id := validator.held.Own().ID
		require.NoError(t, frame.Read(send(t, net.host(), n, statementsProtocol, &pb.Offer{Ids: id[:]}), new(pb.Want), maxIDListSize))
		line(n, relay, validator)
		n.learns(fetchPatience+time.Second, keys[0], validator)
	})
}

func TestForgeriesCostBoundedWorkAndStarveNobody(t *testing.T) {
	simulate(t, func(t *testing.T, net *sim) {
		keys, set := newKeys(t, "counted", 2)
		n := net.node(options{set: set})
		forged, err := (&peerstore.Binding{Network: testNetwork, Validator: keys[0].Key(), Serial: 1 << 60, Signature: make([]byte, 64)}).MarshalBinary()
		require.NoError(t, err)
		validator, relay := net.node(options{set: set, signer: keys[0]}), net.node(options{})
		_, _, err = relay.store.AddCard(cardOf(t, keys[1]))
		require.NoError(t, err)

		const strangers, each, cost = 8, 200, 101
		before, began := verifications.Load(), time.Now()
		var wg sync.WaitGroup
		defer wg.Wait()
		for range strangers {
			ids := make([]byte, each*statement.IDSize)
			_, _ = rand.Read(ids)
			stream := send(t, net.host(), n, statementsProtocol, &pb.Offer{Ids: ids}, &pb.Delivery{Statements: slices.Repeat([][]byte{forged}, each)})
			wg.Go(func() { _, _ = io.ReadAll(stream) })
		}
		time.Sleep(5 * time.Second)
		n.connect(validator, relay)
		hosttest.Eventually(t, 2*time.Second, "honest cards get their turn", n.knowsAll)
		require.Positive(t, n.Stats().StatementsRejected)
		honest := 4 // two cards, here and at the relay
		require.LessOrEqual(t, int(verifications.Load()-before), int(wasteBurst+wasteRate*time.Since(began).Seconds())/cost+1+honest)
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
