package setfile_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/mr-tron/base58"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/setfile"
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

func TestKeysAsShowValidatorPrintsThemMayBeMixed(t *testing.T) {
	c := newTemplates(t)
	const sdk, comet = `{"@type":"/cosmos.crypto.ed25519.PubKey","key":"$a"}`, "{\n  \"type\": \"tendermint/PubKeySecp256k1\",\n  \"value\": \"$s\"\n}"
	c.reads(t, sdk+"\n"+comet+"\n$aminob", "a//0 s//0 b//0")
	c.reads(t, "# keys\n$aminob\n"+sdk, "b//0 a//0")
	c.refuses(t, comet+"\n"+sdk[:30], "line 5")
}

func TestOneBareValueMayBeASecret(t *testing.T) {
	c := newTemplates(t)
	noPoint := "02" + strings.Repeat("00", 31)
	c.refuses(t, noPoint, "may be a secret")
	require.Len(t, c.reads(t, "$hexa", "a//0").Warnings, 1)
	require.Empty(t, c.reads(t, "$keya", "a//0").Warnings)
	file, err := setfile.Read(strings.NewReader(c.spell.Replace("$hexa")), "ed25519")
	require.NoError(t, err)
	require.Empty(t, file.Warnings)
}
