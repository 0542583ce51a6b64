package soak

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/foggara/foggara/internal/codeword"
	"github.com/foggara/foggara/internal/streams"
	"github.com/foggara/foggara/node"
	"github.com/foggara/foggara/protocols/flow"
	"github.com/foggara/foggara/testnet"
)

// The liars write coded messages by docs/protocol.md, under a run that no node has.
const liarsRun = 1

func codedName(m *testnet.Member) codeword.Hash { return sha256.Sum256([]byte(m.Key().String())) }

// miscode sends the others shares whose parity does not belong to the payload, and
// favoured, if it is not nil, the true payload as copies.
func (s *soak) miscode(ctx context.Context, self *testnet.Member, n *node.Node, sequence int, data []byte, favoured *testnet.Member) {
	s.note("%s miscodes message %d", self.Name(), sequence)
	var relays []peer.ID
	var names []codeword.Hash
	for _, m := range s.net.Members()[:s.validators] {
		if m != self {
			relays, names = append(relays, m.ID()), append(names, codedName(m))
		}
	}
	shape := codeword.Shape{Size: len(data), Relays: len(relays), Pieces: len(relays)}
	pieces := must(codeword.Encode(shape, data, names)).Payload.Pieces
	word := codeword.Commit(shape, slices.Concat(pieces, slices.Repeat([][]byte{bytes.Repeat([]byte{1}, shape.PieceSize())}, len(pieces))), names)
	header := codedHeader(n, self, self, sequence, word)
	sendPieces(ctx, n, func(to peer.ID) (all []fields) {
		i := slices.Index(relays, to)
		if i < 0 {
			return nil
		}
		if favoured != nil && to == favoured.ID() {
			return copiesOf(word, header)
		}
		share := word.Shares[i]
		for at, piece := range share.Pieces {
			all = append(all, fields{"data": piece, "next": share.Next[at][:]})
		}
		all[0]["header"], all[0]["share"] = header, fields{"index": i, "proof": share.Proof}
		return all
	})
}

// forgeProposals names victim as the origin of two messages. One has the liar's node
// key and a true signature, and the other the victim's and a false one.
func forgeProposals(ctx context.Context, self *testnet.Member, n *node.Node, victim *testnet.Member) {
	const data = "forged"
	word := must(codeword.Encode(codeword.Plan(len(data), 0), []byte(data), nil))
	pieces := slices.Concat(copiesOf(word, codedHeader(n, victim, self, 1, word)), copiesOf(word, codedHeader(n, victim, victim, 2, word)))
	sendPieces(ctx, n, func(peer.ID) []fields { return pieces })
}

func codedHeader(signer *node.Node, origin, claimed *testnet.Member, sequence int, word *codeword.Codeword) fields {
	network, name, root := signer.Network().Name, codedName(origin), word.Payload.Tree.Root()
	signed := slices.Concat([]byte("\xfffoggara/coded/1"), []byte{byte(len(network))}, []byte(network), name[:])
	signed = must(binary.Append(signed, binary.BigEndian, []uint64{liarsRun, uint64(sequence)}))
	signed = must(binary.Append(signed, binary.BigEndian, []uint32{uint32(word.Size), uint32(word.Relays), uint32(word.Pieces)}))
	return fields{
		"origin": name[:], "run": liarsRun, "sequence": sequence, "size": word.Size, "relays": word.Relays, "pieces": word.Pieces,
		"payload_root": root[:], "shares_root": word.SharesRoot[:],
		"node_key":  must(crypto.MarshalPublicKey(must(claimed.ID().ExtractPublicKey()))),
		"signature": signAsNode(signer, slices.Concat(signed, root[:], word.SharesRoot[:])),
	}
}

func copiesOf(word *codeword.Codeword, header fields) (all []fields) {
	for i, piece := range word.Payload.Pieces {
		all = append(all, fields{"data": piece, "copy": fields{"index": i, "proof": word.Payload.Tree.Proof(i)}})
	}
	all[0]["header"] = header
	return all
}

// sendPieces opens streams that replace those of the liar's node, until that opens its own again.
func sendPieces(ctx context.Context, n *node.Node, piecesFor func(peer.ID) []fields) {
	onEachConn(ctx, n, func(ctx context.Context, conn network.Conn) {
		pieces := piecesFor(conn.RemotePeer())
		if pieces == nil {
			return
		}
		_ = streams.Call(ctx, conn, "/foggara/coded/1", lieLimit, wire("coded.v1.Hello", fields{"kind": "KIND_PIECES"}), func(s *streams.Stream) error {
			writer, err := flow.NewWriter(s, flow.WriterConfig{})
			if err != nil {
				return err
			}
			defer writer.Close()
			for _, piece := range pieces {
				if err := writer.SendWait(ctx, must(proto.Marshal(wire("coded.v1.Piece", piece)))); err != nil {
					return err
				}
			}
			return writer.Flush(ctx)
		})
	})
}
