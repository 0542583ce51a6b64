package peerstore

import (
	"bytes"
	"crypto/sha256"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/statement"
	"github.com/foggara/foggara/peerstore/internal/pb"
)

// Bounds on a card.
const (
	// MaxCardSize is the length in bytes of the longest card. Every binding is shorter.
	MaxCardSize = 16 << 10
	// MaxCardAddrs is the most addresses that a card holds.
	MaxCardAddrs = 32

	maxAddrBytes = 3 << 10 // of all of a card's addresses together
)

const cardTag = "\xfffoggara/card/1"

// wireForm is what a card and a binding need in order to be held and passed on.
type wireForm struct {
	data []byte // the wire form
	// hash covers the signed part only, since anyone can alter some signatures.
	hash    [sha256.Size]byte
	keyHash statement.KeyHash
	// change is the registry's count when this was news; 0 if it never was.
	change uint64
}

func (s *wireForm) id() statement.ID { return statement.ID(s.hash[:statement.IDSize]) }

func (s *wireForm) statement(signer peer.ID) statement.Statement {
	return statement.Statement{ID: s.id(), Key: s.keyHash, Peer: signer, Data: s.data}
}

// signedBinding is a parsed binding that may not be verified yet.
type signedBinding struct {
	Binding
	wireForm
}

func parseBinding(data []byte) (*signedBinding, error) {
	b, signed, err := readBinding(data)
	if err != nil {
		return nil, err
	}
	return &signedBinding{*b, wireForm{data: bytes.Clone(data), hash: sha256.Sum256(signed), keyHash: hashKey(b.Validator)}}, nil
}

func (b *signedBinding) verify() error {
	if err := checkCanonical(b.Validator); err != nil {
		return err
	}
	return b.Verify()
}

// beats is the total order on one key's bindings. Anything beats nil.
func (b *signedBinding) beats(other *signedBinding) bool {
	switch {
	case other == nil:
		return true
	case b.Serial != other.Serial:
		return b.Serial > other.Serial
	case b.IsRevocation() != other.IsRevocation():
		return b.IsRevocation()
	}
	return bytes.Compare(b.hash[:], other.hash[:]) < 0
}

// card is a parsed card that may not be verified yet.
type card struct {
	wireForm
	network            string
	peer               peer.ID
	key                Key
	binding            *signedBinding // nil if it claims a pin
	addrs              []multiaddr.Multiaddr
	sequence           uint64
	instance, replaces uint64
	nodeKey            crypto.PubKey
}

// signCard fills in the node key and returns the card as a receiver sees it.
func signCard(nodeKey crypto.PrivKey, body *pb.CardBody) (*card, error) {
	var err error
	if body.NodeKey, err = crypto.MarshalPublicKey(nodeKey.GetPublic()); err != nil {
		return nil, err
	}
	var outer pb.Card
	if outer.Body, err = proto.Marshal(body); err != nil {
		return nil, err
	}
	if outer.Signature, err = nodeKey.Sign(append([]byte(cardTag), outer.Body...)); err != nil {
		return nil, err
	}
	data, err := proto.Marshal(&outer)
	if err != nil {
		return nil, err
	}
	return parseCard(data)
}

// openCard splits a card into its body and its signature.
func openCard(data []byte) (*pb.Card, error) {
	if len(data) > MaxCardSize {
		return nil, fmt.Errorf("%w: it has %d bytes, and the most is %d", ErrInvalidCard, len(data), MaxCardSize)
	}
	outer := new(pb.Card)
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, outer); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidCard, err)
	}
	return outer, nil
}

func parseCard(data []byte) (*card, error) {
	outer, err := openCard(data)
	if err != nil {
		return nil, err
	}
	c, err := parseCardBody(outer.Body)
	if err == nil {
		// Encoding it again drops whatever a relay put beside the signed body.
		c.data, err = proto.Marshal(outer)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidCard, err)
	}
	return c, nil
}

func parseCardBody(data []byte) (*card, error) {
	var body pb.CardBody
	err := proto.Unmarshal(data, &body)
	if err != nil {
		return nil, err
	}
	if err := checkNetwork(body.Network); err != nil {
		return nil, err
	}
	c := &card{network: body.Network, sequence: body.Sequence, instance: body.Instance, replaces: body.Replaces}
	if c.nodeKey, err = crypto.UnmarshalPublicKey(body.NodeKey); err != nil {
		return nil, fmt.Errorf("node key: %w", err)
	}
	if c.peer, err = peer.IDFromPublicKey(c.nodeKey); err != nil {
		return nil, fmt.Errorf("node key: %w", err)
	}
	if err := c.parseClaim(&body); err != nil {
		return nil, err
	}
	if len(body.Addrs) > MaxCardAddrs {
		return nil, fmt.Errorf("it has %d addresses, and the most is %d", len(body.Addrs), MaxCardAddrs)
	}
	size := 0
	for _, raw := range body.Addrs {
		if size += len(raw); size > maxAddrBytes {
			return nil, fmt.Errorf("its addresses take more than %d bytes", maxAddrBytes)
		}
		// A transport that this release does not know spoils no other address.
		if addr, err := multiaddr.NewMultiaddrBytes(raw); err == nil {
			c.addrs = append(c.addrs, addr)
		}
	}
	c.hash, c.keyHash = sha256.Sum256(data), hashKey(c.key)
	return c, nil
}

func (c *card) parseClaim(body *pb.CardBody) (err error) {
	if body.GetBinding() == nil {
		c.key, err = parseUncheckedKey(body.GetPinnedKey())
		return err
	}
	if c.binding, err = parseBinding(body.GetBinding()); err != nil {
		return err
	}
	if c.binding.Peer != c.peer {
		return ErrOtherPeer
	}
	c.key = c.binding.Validator
	return nil
}

// verify checks the node's signature, and not the binding's.
func (c *card) verify() error {
	outer, err := openCard(c.data)
	if err != nil {
		return err
	}
	if ok, err := c.nodeKey.Verify(append([]byte(cardTag), outer.Body...), outer.Signature); err != nil || !ok {
		return fmt.Errorf("%w: its node's %w", ErrInvalidCard, ErrBadSignature)
	}
	return nil
}

// beats is the total order on one peer's cards. Anything beats nil.
func (c *card) beats(other *card) bool {
	switch {
	case other == nil:
		return true
	case c.sequence != other.sequence:
		return c.sequence > other.sequence
	}
	return bytes.Compare(c.hash[:], other.hash[:]) < 0
}

// carries reports whether b is the binding in c, which may be nil.
func (c *card) carries(b *signedBinding) bool {
	return c != nil && c.binding != nil && b != nil && c.binding.hash == b.hash
}
