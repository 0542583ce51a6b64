package size

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	for s, want := range map[string]uint64{
		"0": 0, "010": 10, "1_000": 1000, "200B": 200, " 32 mib ": 32 << 20, "10GB": 10e9, "1.5MiB": 3 << 19, ".1KiB": 102,
		"9007199254740993": 1<<53 + 1,
	} {
		got, err := Parse(s)
		require.NoError(t, err, s)
		require.Equal(t, want, got, s)
	}
	for _, s := range []string{"", "MiB", "-1", "1.5", "1,5 MB", "1e3", "5 Mbit", "99999999999999TiB"} {
		_, err := Parse(s)
		require.ErrorContains(t, err, "with a unit", s)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("1.5 GiB")
	f.Fuzz(func(t *testing.T, s string) {
		if n, err := Parse(s); err == nil {
			again, err := Parse(Format(n))
			require.NoError(t, err)
			require.Equal(t, n, again)
		}
	})
}
