package secret

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	keys := []Key{New(), New()}
	file := string(Marshal(keys))
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(file)
	require.NoError(t, err)
	for _, saved := range []string{
		file, wide, "\ufeff" + file, strings.ToUpper(file), strings.TrimSpace(file), file + file,
		strings.ReplaceAll(file, "\n", "\r\n"), "# ours\n\n  " + strings.ReplaceAll(file, "\n", " # old\n\n"),
	} {
		got, err := Parse([]byte(saved))
		require.NoError(t, err)
		require.Equal(t, keys, got)
	}
}

func TestABadFileIsRefusedAndNotQuoted(t *testing.T) {
	line := string(Marshal([]Key{New()}))
	for file, want := range map[string]string{
		"":                       "no secret",
		"# " + line:              "no secret",
		line + line[:62]:         "line 2 is not a secret",
		"hunter2":                "line 1 is not a secret",
		strings.Repeat("0", 64):  "zeros",
		strings.Repeat(line, 64): "larger than",
		string(Marshal([]Key{New(), New(), New(), New(), New()})): "at most 4",
	} {
		_, err := Parse([]byte(file))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), line[:8])
	}
}

func FuzzParse(f *testing.F) {
	f.Add(Marshal([]Key{{1}, {2}}))
	f.Fuzz(func(t *testing.T, file []byte) {
		if keys, err := Parse(bytes.Clone(file)); err == nil {
			again, err := Parse(Marshal(keys))
			require.NoError(t, err)
			require.Equal(t, keys, again)
		}
	})
}
