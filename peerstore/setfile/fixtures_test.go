package setfile_test

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/cosmos/btcutil/bech32"
	"github.com/mr-tron/base58"
	"github.com/stretchr/testify/require"

	"github.com/foggara/foggara/peerstore"
	"github.com/foggara/foggara/peerstore/setfile"
)

// templates is three keys for files written as templates. In a template, $a
// is a's key in base64, and $hexa, $58a, $aminoa and $keya are its other spellings.
type templates struct {
	keys  map[string]peerstore.Key
	spell *strings.Replacer
}

func newTemplates(t testing.TB) templates {
	c := templates{keys: map[string]peerstore.Key{"a": newKey(t, "ed25519"), "b": newKey(t, "ed25519"), "s": newKey(t, "secp256k1")}}
	var pairs []string
	for name, key := range c.keys {
		prefix := map[string]string{"ed25519": "\x16\x24\xde\x64\x20", "secp256k1": "\xeb\x5a\xe9\x87\x21"}[key.Scheme()]
		amino, err := bech32.EncodeFromBase256("demovalconspub", append([]byte(prefix), key.Bytes()...))
		require.NoError(t, err)
		pairs = append(pairs, "$hex"+name, fmt.Sprintf("%x", key.Bytes()), "$58"+name, base58.Encode(key.Bytes()), "$amino"+name, amino, "$key"+name, key.String())
	}
	for name, key := range c.keys {
		pairs = append(pairs, "$"+name, b64(key))
	}
	c.spell = strings.NewReplacer(pairs...)
	return c
}

// reads requires that the template gives want, as in "a/name/weight b//0", however it was saved.
func (c templates) reads(t *testing.T, template, want string) (file *setfile.File) {
	t.Helper()
	data := c.spell.Replace(template)
	for _, saved := range []string{data, "\ufeff\r\n" + strings.ReplaceAll(data, "\n", "\r\n") + "\r\n", zipped(t, data)} {
		var err error
		file, err = setfile.Read(strings.NewReader(saved), "")
		require.NoError(t, err, template)
		var got []string
		for _, v := range file.Validators {
			for name, key := range c.keys {
				if key == v.Key {
					got = append(got, fmt.Sprintf("%s/%s/%d", name, v.Name, v.Weight))
				}
			}
		}
		require.Len(t, file.Validators, len(got), template)
		require.Equal(t, want, strings.Join(got, " "), template)
	}
	return file
}

func (c templates) refuses(t *testing.T, template, cause string) {
	t.Helper()
	_, err := setfile.Read(strings.NewReader(c.spell.Replace(template)), "")
	require.ErrorContains(t, err, cause, template)
}

func zipped(t testing.TB, data string) string {
	var out strings.Builder
	w := gzip.NewWriter(&out)
	_, err := io.WriteString(w, data)
	require.NoError(t, errors.Join(err, w.Close()))
	return out.String()
}
