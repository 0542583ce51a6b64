package cometbft

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/cometbft/cometbft/libs/protoio"
	cmtproto "github.com/cometbft/cometbft/proto/tendermint/types"
	"github.com/cometbft/cometbft/types"

	"github.com/foggara/foggara/peerstore"
)

const (
	codedVersion = 1
	// maxProposalSize has room for the longest signature.
	maxProposalSize = 16 << 10
)

// proposal is a signed proposal with its whole block, as a coded message carries it.
type proposal struct {
	*types.Proposal
	parts  *types.PartSet
	origin peerstore.Key
}

func (p proposal) round() round { return round{p.Height, p.Round} }

// marshal writes the version, the proposal after its length, and the block.
func (p proposal) marshal() ([]byte, error) {
	out := bytes.NewBuffer(make([]byte, 0, p.parts.ByteSize()+maxProposalSize))
	out.WriteByte(codedVersion)
	if _, err := protoio.NewDelimitedWriter(out).WriteMsg(p.ToProto()); err != nil {
		return nil, err
	}
	_, err := out.ReadFrom(p.parts.GetReader())
	return out.Bytes(), err
}

// parseProposal checks that the block is the proposal's. Consensus checks the signature.
func parseProposal(origin peerstore.Key, payload []byte) (p proposal, err error) {
	in := bytes.NewBuffer(payload)
	if version, _ := in.ReadByte(); version != codedVersion {
		return p, fmt.Errorf("its version is %d, and this release knows %d", version, codedVersion)
	}
	var wire cmtproto.Proposal
	if _, err := protoio.NewDelimitedReader(in, maxProposalSize).ReadMsg(&wire); err != nil {
		return p, err
	}
	if p.Proposal, err = types.ProposalFromProto(&wire); err != nil {
		return p, err
	}
	if in.Len() == 0 {
		return p, errors.New("it has no block")
	}
	p.origin, p.parts = origin, types.NewPartSetFromData(in.Bytes(), types.BlockPartSizeBytes)
	if !p.parts.HasHeader(p.BlockID.PartSetHeader) {
		return p, errors.New("its block is not the one that it proposes")
	}
	return p, nil
}
