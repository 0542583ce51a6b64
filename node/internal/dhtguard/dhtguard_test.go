package dhtguard

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"testing"
	"testing/iotest"
	"time"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/internal/hosttest"
)

func TestOldRecordsMakeRoom(t *testing.T) {
	h := hosttest.New(t)
	kad, err := New(h, time.Hour, dht.ProtocolPrefix("/test"))
	require.NoError(t, err)
	defer func() { require.NoError(t, kad.Close()) }()
	store, key := kad.ProviderStore(), []byte("topic")
	for i := range 3 * MaxRecords {
		require.NoError(t, store.AddProvider(t.Context(), key, peer.AddrInfo{ID: peer.ID(fmt.Sprintf("\x00\x08%08d", i))}))
		if i == 0 {
			_, err = store.GetProviders(t.Context(), key) // a cache would grow from here on
			require.NoError(t, err)
		}
	}
	held, err := store.GetProviders(t.Context(), key)
	require.NoError(t, err)
	require.Len(t, held, MaxRecords)
}

type source struct {
	network.Stream
	r io.Reader
}

func (s source) Read(p []byte) (int, error) { return s.r.Read(p) }

func request(size int) []byte {
	return append(binary.AppendUvarint(nil, uint64(size)), bytes.Repeat([]byte{0xff}, size)...)
}

// FuzzGuardedStream compares the guard, however the bytes are cut, with a plain
// walk over the requests.
func FuzzGuardedStream(f *testing.F) {
	f.Add(append(request(MaxRequest), request(0)...))
	f.Add(append(request(200), request(MaxRequest+1)...))
	f.Add(bytes.Repeat([]byte{0x80}, 12))
	f.Fuzz(func(t *testing.T, data []byte) {
		var want error
		for rest := data; len(rest) > 0; {
			size, width := binary.Uvarint(rest)
			if width < 0 || size > MaxRequest {
				want = errTooLarge
			}
			if width == 0 || want != nil {
				break
			}
			rest = rest[min(len(rest), width+int(size)):]
		}
		for _, r := range []io.Reader{bytes.NewReader(data), iotest.OneByteReader(bytes.NewReader(data))} {
			got, err := io.ReadAll(&guardedStream{Stream: source{r: r}})
			require.Equal(t, want, err)
			require.True(t, want != nil || bytes.Equal(data, got))
		}
	})
}
