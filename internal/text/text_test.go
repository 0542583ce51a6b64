package text

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCleanEscapesWhatATerminalWouldObey(t *testing.T) {
	require.Equal(t, `é "a"\n\x1b[2J\xff\u202e`, Clean("é \"a\"\n\x1b[2J\xff\u202e"))
}

func TestDecodeReadsEverySavingAlike(t *testing.T) {
	for _, saved := range []string{
		"é\nb", "é\r\nb", "é\rb", "\ufeffé\nb",
		"\xff\xfe\xe9\x00\r\x00\n\x00b\x00", "\xfe\xff\x00\xe9\x00\n\x00b",
	} {
		got, err := Decode([]byte(saved))
		require.NoError(t, err)
		require.Equal(t, "é\nb", string(got))
	}
	_, err := Decode([]byte("caf\xe9"))
	require.ErrorContains(t, err, "save it as UTF-8")
}
