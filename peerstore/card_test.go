package peerstore

import (
	"crypto/rand"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/peerstore/internal/pb"
)

// edited returns card with another body, signed by signer.
func edited(card []byte, signer testNode, edit func(*pb.CardBody)) []byte {
	var body pb.CardBody
	must(0, proto.Unmarshal(must(openCard(card)).Body, &body))
	edit(&body)
	data := must(proto.Marshal(&body))
	return must(proto.Marshal(&pb.Card{Body: data, Signature: must(signer.key.Sign(append([]byte(cardTag), data...)))}))
}

func TestBadCardsAreRefusedAndChangeNothing(t *testing.T) {
	signer, node, other := newSigner(), newNode(), newNode()
	good := node.card(1, node.binding(signer, 1))
	forged := node.binding(signer, 1)
	forged.Serial++
	unknown := &Binding{Network: testNetwork, Validator: must(ParseKey("x:01")), Peer: node.id, Signature: []byte{1}}

	for name, c := range map[string]struct {
		card []byte
		want error
	}{
		"empty":          {nil, ErrInvalidCard},
		"too long":       {make([]byte, MaxCardSize+1), ErrInvalidCard},
		"a lone binding": {must(node.binding(signer, 1).MarshalBinary()), ErrInvalidCard},
		"another signer": {edited(good, other, func(*pb.CardBody) {}), ErrBadSignature},
		"forged binding": {node.card(1, forged), ErrBadSignature},
		"unknown scheme": {node.card(1, unknown), ErrUnknownScheme},
		"no claim":       {edited(good, node, func(b *pb.CardBody) { b.Claim = nil }), ErrInvalidCard},
		"card's network": {edited(good, node, func(b *pb.CardBody) { b.Network = "main" }), ErrOtherNetwork},
		"many addresses": {edited(good, node, func(b *pb.CardBody) { b.Addrs = make([][]byte, MaxCardAddrs+1) }), ErrInvalidCard},
		"another's binding": {edited(good, other, func(b *pb.CardBody) {
			b.NodeKey = must(crypto.MarshalPublicKey(other.key.GetPublic()))
		}), ErrOtherPeer},
	} {
		r := newTestRegistry(t, setOf(signer))
		_, _, err := r.AddCard(c.card)
		require.ErrorIs(t, err, c.want, name)
		require.Empty(t, r.held, name)
		require.Equal(t, Unknown, r.Entries(epoch)[0].State, name)
	}
}

func TestAHeldBindingExcusesNoForgery(t *testing.T) {
	signer, node := newSigner(), newNode()
	b := node.binding(signer, 1)
	r := newTestRegistry(t, setOf(signer))
	give(t, r, node.card(5, b))

	_, _, err := r.AddCard(edited(node.card(4, b), newNode(), func(*pb.CardBody) {}))
	require.ErrorIs(t, err, ErrBadSignature, "an old card still says whose it is")
	b.Signature[0]++
	_, _, err = r.AddCard(node.card(6, b))
	require.ErrorIs(t, err, ErrBadSignature, "the card would be passed on")
}

func TestACardKeepsWhatIsSignedAndNoMore(t *testing.T) {
	signer, node := newSigner(), newNode()
	card := edited(node.card(1, node.binding(signer, 1), "/ip4/192.0.2.1/tcp/1"), node, func(b *pb.CardBody) {
		b.Addrs = append(b.Addrs, []byte("\xfe\xfe\x03 a transport of the future"))
	})
	r := newTestRegistry(t, setOf(signer))
	give(t, r, append(slices.Clone(card), "\x7a\x07padding"...))
	require.Equal(t, card, r.cards[node.id].data)
	require.Equal(t, addrs("/ip4/192.0.2.1/tcp/1"), r.Entries(epoch)[0].Addrs)
}

func TestEveryKindOfNodeKeySignsCards(t *testing.T) {
	for _, kind := range crypto.KeyTypes {
		key, _, err := crypto.GenerateKeyPairWithReader(kind, 2048, rand.Reader)
		require.NoError(t, err)
		signer, node := newSigner(), testNode{key, must(peer.IDFromPrivateKey(key))}
		id, claimed, err := newTestRegistry(t, nil).AddCard(node.card(1, node.binding(signer, 1)))
		require.NoError(t, err)
		require.Equal(t, node.id, id)
		require.Equal(t, signer.Key(), claimed)
	}
}
