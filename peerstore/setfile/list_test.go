package setfile_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/setfile"
	"github.com/mr-tron/base58"
	"github.com/stretchr/testify/require"
)

func TestBase58AndBase64AreNeverConfused(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	var want set
	var lines []string
	for range 1000 {
		public := make([]byte, 32)
		_, _ = random.Read(public)
		key, err := peerstore.NewKey("ed25519", public)
		require.NoError(t, err)
		want, lines = append(want, peerstore.Validator{Key: key}), append(lines, base58.Encode(public))
	}
	got, err := setfile.Parse([]byte(strings.Join(lines, "\n")), "")
	require.NoError(t, err)
	require.Equal(t, want, got)

	// Alone in a file, a line with two readings needs its scheme.
	ambiguous := 0
	for i, line := range lines {
		got, err := setfile.Parse([]byte(line), "")
		if err != nil {
			ambiguous++
			require.ErrorContains(t, err, "both as base64 and as base58")
			got, err = setfile.Parse([]byte(line), "ed25519")
			require.NoError(t, err)
		}
		require.Equal(t, want[i:i+1], got)
	}
	require.Positive(t, ambiguous)
}
