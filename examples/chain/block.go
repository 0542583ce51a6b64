package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/ava-labs/simplex"
)

// blockInterval is how long a leader waits before it proposes.
const blockInterval = 500 * time.Millisecond

// block is Simplex's metadata followed by a line of text, which stands for
// transactions.
type block struct {
	header simplex.BlockHeader
	raw    []byte
}

func newBlock(md simplex.ProtocolMetadata, text string) *block {
	raw := append(md.Bytes(), text...)
	return &block{simplex.BlockHeader{ProtocolMetadata: md, Digest: sha256.Sum256(raw)}, raw}
}

func parseBlock(raw []byte) (*block, error) {
	if len(raw) < simplex.ProtocolMetadataLen {
		return nil, errors.New("the block is shorter than its header")
	}
	md, err := simplex.ProtocolMetadataFromBytes(raw[:simplex.ProtocolMetadataLen])
	if err != nil {
		return nil, err
	}
	return newBlock(*md, string(raw[simplex.ProtocolMetadataLen:])), nil
}

func (b *block) text() string                     { return string(b.raw[simplex.ProtocolMetadataLen:]) }
func (b *block) BlockHeader() simplex.BlockHeader { return b.header }
func (b *block) Bytes() ([]byte, error)           { return b.raw, nil }

// Verify is where a real chain executes the block's transactions.
func (b *block) Verify(context.Context) (simplex.VerifiedBlock, error) { return b, nil }

// builder makes the blocks of one validator.
type builder struct{ name string }

func (b builder) BuildBlock(ctx context.Context, md simplex.ProtocolMetadata) (simplex.VerifiedBlock, bool) {
	select {
	case <-time.After(blockInterval):
		return newBlock(md, "hello from "+b.name), true
	case <-ctx.Done():
		return nil, false
	}
}

// WaitForPendingBlock returns at once, since this chain always wants a block.
func (builder) WaitForPendingBlock(context.Context) {}

func (builder) DeserializeBlock(_ context.Context, raw []byte) (simplex.Block, error) {
	return parseBlock(raw)
}
