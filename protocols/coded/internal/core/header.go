package core

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/protocols/coded/internal/pb"
)

const (
	signedPrefix = "\xfffoggara/coded/1"
	// maxSignature fits RSA's longest. ECDSA would verify one that a relay had padded.
	maxSignature = 1 << 10
)

// name stands for a validator in headers and shares, since a key may be kilobytes long.
func name(key peerstore.Key) codeword.Hash { return sha256.Sum256([]byte(key.String())) }

// Names returns what stands for each relay in a codeword.
func Names(relays []peerstore.Key) []codeword.Hash {
	names := make([]codeword.Hash, len(relays))
	for i, key := range relays {
		names[i] = name(key)
	}
	return names
}

// header names a message, and commits to its payload and to every piece.
type header struct {
	Origin        codeword.Hash
	Run, Sequence uint64
	codeword.Shape
	PayloadRoot, SharesRoot codeword.Hash
	NodeKey, Signature      []byte
}

// parseHeader checks the form of a header, and not its signature.
func parseHeader(h *pb.Header) (*header, error) {
	if len(h.Origin) != sha256.Size || len(h.PayloadRoot) != sha256.Size || len(h.SharesRoot) != sha256.Size {
		return nil, errors.New("a header has a hash of the wrong length")
	}
	if len(h.Signature) > maxSignature {
		return nil, errors.New("a header's signature is too long")
	}
	shape := codeword.Shape{Size: int(h.Size), Relays: int(h.Relays), Pieces: int(h.Pieces)}
	if err := shape.Check(); err != nil {
		return nil, err
	}
	return &header{codeword.Hash(h.Origin), h.Run, h.Sequence, shape, codeword.Hash(h.PayloadRoot), codeword.Hash(h.SharesRoot), h.NodeKey, h.Signature}, nil
}

// Wire returns the header as it is sent.
func (h *header) Wire() *pb.Header {
	return &pb.Header{
		Origin: h.Origin[:], Run: h.Run, Sequence: h.Sequence,
		Size: uint32(h.Size), Relays: uint32(h.Relays), Pieces: uint32(h.Pieces),
		PayloadRoot: h.PayloadRoot[:], SharesRoot: h.SharesRoot[:], NodeKey: h.NodeKey, Signature: h.Signature,
	}
}

// SignedBytes returns what the origin's node key signs.
func (h *header) SignedBytes(network string) []byte {
	b := append([]byte(signedPrefix), byte(len(network)))
	b = append(append(b, network...), h.Origin[:]...)
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, h.Run), h.Sequence)
	for _, n := range []int{h.Size, h.Relays, h.Pieces} {
		b = binary.BigEndian.AppendUint32(b, uint32(n))
	}
	return append(append(b, h.PayloadRoot[:]...), h.SharesRoot[:]...)
}

// ID names the message. Two headers with one sequence number are two messages.
func (h *header) ID(network string) codeword.Hash { return sha256.Sum256(h.SignedBytes(network)) }

// Sign sets NodeKey and Signature.
func (h *header) Sign(network string, key crypto.PrivKey) (err error) {
	if h.NodeKey, err = crypto.MarshalPublicKey(key.GetPublic()); err == nil {
		h.Signature, err = key.Sign(h.SignedBytes(network))
	}
	return err
}
