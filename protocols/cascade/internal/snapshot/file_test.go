package snapshot

import (
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/stored"
)

func TestFileIsCopiedBlockByBlock(t *testing.T) {
	sizes := []int64{0, 1, ChunkSize, 3*ChunkSize + 5}
	if !testing.Short() {
		sizes = append(sizes, fanout*ChunkSize+1) // a second page
	}
	for _, size := range sizes {
		disk, dir, sum := vfs.Default, t.TempDir(), sha256.New()
		source, copied := filepath.Join(dir, "source"), filepath.Join(dir, "copy")
		b, err := Create(disk, source)
		require.NoError(t, err)
		_, err = io.CopyN(io.MultiWriter(b, sum), rand.NewChaCha8([32]byte{}), size)
		require.NoError(t, err)
		m, err := b.Finish(signer(t))
		require.NoError(t, errors.Join(err, b.Close()))
		require.Equal(t, sum.Sum(nil), m.Sum[:])

		from, err := Open(disk, source)
		require.NoError(t, err)
		require.Equal(t, m, from.Manifest)
		require.True(t, from.Whole())
		var data []byte
		for _, stop := range []uint64{m.Blocks() / 2, m.Blocks()} { // it is interrupted once
			to, err := Resume(disk, copied, m)
			require.NoError(t, err)
			for block := range stop {
				had := to.Has(block, data)
				require.Equal(t, size == 0 || stop == m.Blocks() && block < stop/2, had, "block %d of %d bytes", block, size)
				if data, err = from.Block(block, data); !had {
					require.NoError(t, err)
					require.ErrorIs(t, to.Put(block, data[1:]), ErrBadBlock)
					require.NoError(t, to.Put(block, data))
				}
			}
			require.NoError(t, to.Close())
		}
		to, err := Open(disk, copied)
		require.NoError(t, err)
		sum.Reset()
		_, err = io.Copy(sum, to.State())
		require.NoError(t, err)
		require.Equal(t, m.Sum[:], sum.Sum(nil))

		if size > 0 {
			require.NoError(t, os.Truncate(copied, int64(m.FileSize())-1))
			_, err = io.Copy(io.Discard, to.State())
			require.ErrorIs(t, err, ErrBadBlock)
		}
		require.NoError(t, errors.Join(from.Close(), to.Close()))
	}
}

func TestNewerFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(magic+"\x02"), 0o600))
	_, err := Open(vfs.Default, path)
	require.ErrorIs(t, err, stored.ErrNewerFormat)
}
