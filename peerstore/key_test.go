package peerstore

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAKeyIsTheSameHoweverItIsWritten(t *testing.T) {
	digits := strings.Repeat("ab", 31) + "cd"
	want := must(ParseKey("ed25519:" + digits))
	require.Equal(t, "ed25519:"+digits, want.String())
	require.Equal(t, "ed25519:abababab..abcd", want.Short())
	for _, text := range []string{"ED25519:" + strings.ToUpper(digits), "ed25519:0x" + digits, " ed25519:0X" + digits + "\r\n"} {
		require.True(t, want == must(ParseKey(text)), text)
	}
	require.False(t, want == must(ParseKey("other:"+digits)))
	require.Negative(t, want.Compare(must(ParseKey("other:00"))))
	require.Positive(t, want.Compare(Key{}))

	in, out := map[Key]Key{want: {}}, map[Key]Key{}
	require.NoError(t, json.Unmarshal(must(json.Marshal(in)), &out))
	require.Equal(t, in, out)
}

func TestBadKeysAreRefusedWithTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":             "scheme:hex",
		"abcd":         "scheme:hex",
		":abcd":        "scheme name",
		"a b:abcd":     "scheme name",
		"ed25519:":     "0 bytes",
		"ed25519:abc":  "even number",
		"ed25519:abcd": "want 32",
		"big:" + strings.Repeat("00", MaxKeySize+1): "3073 bytes",
	} {
		_, err := ParseKey(text)
		require.ErrorIs(t, err, ErrInvalidKey)
		require.ErrorContains(t, err, cause)
	}
}

func TestAnUnknownSchemeParsesButNeitherSignsNorVerifies(t *testing.T) {
	require.ErrorIs(t, must(ParseKey("sr25519:0102")).Verify(nil, nil), ErrUnknownScheme)
	_, err := GenerateKey("sr25519")
	require.ErrorIs(t, err, ErrUnknownScheme)
	require.ErrorContains(t, RegisterScheme(countedScheme{}), "already registered")
}

func FuzzParseKey(f *testing.F) {
	f.Add(newSigner().Key().String())
	f.Add("Custom:0xAB")
	f.Fuzz(func(t *testing.T, text string) {
		key, err := ParseKey(text)
		if err != nil {
			require.ErrorIs(t, err, ErrInvalidKey)
			return
		}
		require.True(t, key == must(ParseKey(key.String())))
	})
}

func TestAKeyHasOneBinaryForm(t *testing.T) {
	require.Equal(t, "\x01x\x01\x02", string(must(must(ParseKey("x:0102")).MarshalBinary())))
	got := newSigner().Key()
	for _, key := range []Key{{}, newSigner().Key(), must(GenerateKey(Secp256k1)).Key()} {
		require.NoError(t, got.UnmarshalBinary(must(key.MarshalBinary())))
		require.Equal(t, key, got)
	}
	whole, before := must(newSigner().Key().MarshalBinary()), got
	for end := 1; end < len(whole); end++ {
		require.ErrorIs(t, got.UnmarshalBinary(whole[:end]), ErrInvalidKey)
	}
	require.Equal(t, before, got)
}
