package cascade

import (
	"context"
	"fmt"

	"github.com/foggara/foggara/protocols/cascade/internal/chain"
)

// maxEager bounds a batch that is written before its signature is known to be good.
const maxEager = 64 << 10

// eager returns a lone small batch that passes every check but its signature's,
// which can then run while the disk syncs. Only a check that a start can repeat
// may be put off (see dropUnapplied), so a log with a Verify has no such batch.
func (v view) eager(items [][]byte) (chain.Batch, bool) {
	if len(items) != 1 || len(items[0]) > maxEager || v.verified {
		return chain.Batch{}, false
	}
	b, err := v.inspect(items[0])
	return b, err == nil && v.continuedBy(b) == nil
}

// commitEager shows a batch only once it is both synced and checked.
func (l *Log) commitEager(ctx context.Context, v view, b chain.Batch) error {
	return l.commitReceived(ctx, v, []chain.Batch{b}, func() error {
		if err := b.Seal.Verify(l.genesis); err != nil {
			return fmt.Errorf("%w: %w", errBadData, err)
		}
		return nil
	})
}
