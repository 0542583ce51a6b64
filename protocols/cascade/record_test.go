package cascade

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBookmarkText(t *testing.T) {
	var b Bookmark
	require.NoError(t, b.UnmarshalText([]byte(" 3:500\r\n")))
	require.Equal(t, Bookmark{3, 500}, b)
	require.Equal(t, "3:500", b.String())
	for _, bad := range []string{"", "3", "3:", ":5", "3:5:7", "-1:5", "+1:5", "a:b", "1:18446744073709551616"} {
		require.ErrorIs(t, b.UnmarshalText([]byte(bad)), ErrInvalid, bad)
		require.Equal(t, Bookmark{3, 500}, b)
	}
}

func FuzzParseBookmark(f *testing.F) {
	f.Add("3:500")
	f.Add(" 0:18446744073709551615\n")
	f.Fuzz(func(t *testing.T, s string) {
		if b, err := ParseBookmark(s); err == nil {
			again, err := ParseBookmark(b.String())
			require.NoError(t, err)
			require.Equal(t, b, again)
		}
	})
}
