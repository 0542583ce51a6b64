package tomlfile

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryValueHasItsLine(t *testing.T) {
	for _, data := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n")} {
		f, err := Decode("f.toml", []byte(data), &document{})
		require.NoError(t, err)
		for path, line := range map[string]int{
			"name": 1, "tags.1": 4, "table.count": 7, "table.on": 6, "items.0.key": 9, "items.0.parts.1.size": 12,
			"items.1.key": 14, "items.1.parts.1.size": 17, "absent": 0,
		} {
			require.Equal(t, line, f.Line(path), path)
		}
		err = f.Errorf("tags.1", "bad \x1b[0m\n: %w", fs.ErrInvalid)
		require.EqualError(t, err, `f.toml:4: bad \x1b[0m\n: invalid argument`)
		require.ErrorIs(t, err, fs.ErrInvalid)
	}
}

func TestAFileIsRefusedAtTheValueThatPassesALimit(t *testing.T) {
	var keys strings.Builder
	for i := range 100_000 {
		fmt.Fprintf(&keys, "key%d = 1\n", i)
	}
	_, err := Decode("f.toml", []byte(keys.String()), &document{})
	require.ErrorContains(t, err, `f.toml:1: unknown key "key0"`)
	for data, want := range map[string]string{
		keys.String():                                 "f.toml:1025: a table has more than 1024 keys",
		strings.Repeat("[[a]]\n", 100_000):            "f.toml:40000: the file has more than 40000 values",
		"a = [" + strings.Repeat("1,", 100_000) + "]": "more than 40000 values",
		strings.Repeat("a.", 100_000) + "a = 1":       "nested too deeply",
	} {
		require.ErrorContains(t, Check("f.toml", []byte(data)), want)
	}
}
