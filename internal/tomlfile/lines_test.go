package tomlfile

import (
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
