package cli

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseHead(t *testing.T) {
	const emptySHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	for arg, want := range map[string]string{
		"00ff":     "00ff",
		"0XAB\r\n": "ab",
		"bafkreihdwdcefgh4dqkjv67uzcmw7ojee6xedzdetojuzjevtenxquvyku": "01551220" + emptySHA256,
		"BAFKREIHDWDCEFGH4DQKJV67UZCMW7OJEE6XEDZDETOJUZJEVTENXQUVYKU": "01551220" + emptySHA256,
		"QmdfTbBqBPQ7VNxZEYEj14VmRuZBkqFbiwReogJgS1zR1n":              "1220" + emptySHA256,
	} {
		head, err := parseHead(arg)
		require.NoError(t, err, arg)
		require.Equal(t, want, hex.EncodeToString(head))
	}
	for _, arg := range []string{"", "0x", "abc", "hello", "bafkreihdwdcefgh4"} {
		_, err := parseHead(arg)
		require.ErrorContains(t, err, "neither hex nor a CID", arg)
	}
}
