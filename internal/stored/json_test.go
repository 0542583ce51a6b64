package stored

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/stretchr/testify/require"
)

type sample struct {
	Versioned
	Names []string        `json:"names"`
	Peers []peer.AddrInfo `json:"peers"`
}

func TestJSON(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f.json")
	var got sample
	found, err := ReadJSON(path, &got, "")
	require.NoError(t, err)
	require.False(t, found)

	require.NoError(t, WriteJSON(path, &sample{Names: []string{"a"}}))
	found, err = ReadJSON(path, &got, "")
	require.NoError(t, err)
	require.True(t, found)
	require.Equal(t, sample{Versioned: Versioned{1}, Names: []string{"a"}}, got)

	read := func(content string) error {
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := ReadJSON(path, &got, "delete it")
		return err
	}
	require.NoError(t, read("\xef\xbb\xbf{\"version\":1,\r\n\"names\":[\"b\"]}\r\n"))
	require.Equal(t, []string{"b"}, got.Names)
	require.ErrorIs(t, read(`{"names":{},"version":2}`), ErrNewerFormat)
	for _, damaged := range []string{"", "{}", `{"version":1,"names":[`, `{"version":1,"names":[1]}`} {
		err := read(damaged)
		require.ErrorIs(t, err, ErrDamaged, damaged)
		require.Regexp(t, "f.json .*: delete it$", err.Error())
	}
}

func FuzzParseJSON(f *testing.F) {
	f.Add([]byte(`{"version": 1, "names": ["a"], "peers": [{"ID": "x", "Addrs": ["/ip4/10.0.0.1/tcp/1", null]}, null]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var file sample
		if parseJSON(data, &file) == nil {
			require.Equal(t, jsonVersion, file.Version)
		}
	})
}
