package control

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
)

func TestParseTopics(t *testing.T) {
	names, err := parseTopics([]byte("\xef\xbb\xbf{\"version\":1,\r\n\"topics\":[\"b\",\"a\",\"b\"]}\r\n"))
	require.NoError(t, err)
	require.Equal(t, []string{"a", "b"}, names)

	_, err = parseTopics([]byte(`{"topics":{},"version":2}`))
	require.ErrorIs(t, err, peerstore.ErrNewerFormat)
	for _, damaged := range []string{"", "{}", `{"version":1,"topics":[`, `{"version":1,"topics":[1]}`} {
		_, err = parseTopics([]byte(damaged))
		require.ErrorContains(t, err, "delete it", damaged)
	}
}

func FuzzParseTopics(f *testing.F) {
	f.Add([]byte(`{"version":1,"topics":["dag","a b"]}`))
	f.Add([]byte(`{"version":2}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		names, err := parseTopics(data)
		if err != nil {
			return
		}
		saved, err := json.Marshal(savedTopics{Version: topicsVersion, Topics: names})
		require.NoError(t, err)
		again, err := parseTopics(saved)
		require.NoError(t, err)
		require.True(t, slices.Equal(names, again))
	})
}
