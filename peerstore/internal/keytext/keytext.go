// Package keytext holds what key files and set files have in common: how a
// key's bytes are spelled, and how other programs write one with its type. No
// error of this package repeats its input, which may be a secret.
package keytext

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"

	"github.com/mr-tron/base58"

	"github.com/foggara/foggara/peerstore"
)

// The spellings that Readings knows.
const (
	Hex    = "hex"
	Base64 = "base64"
	Base58 = "base58"
)

// maxBase58 bounds the text tried as base58, which takes quadratic time to decode.
const maxBase58 = 256

// Reading is one way to understand a piece of text as bytes.
type Reading struct {
	Encoding string
	Bytes    []byte
}

// Readings returns what s can mean: nothing, one thing, or, as the alphabets
// overlap, both base64 and base58. Text made only of hex digits is hex or
// nothing, so that a key which lost a digit is not taken for another one.
func Readings(s string) []Reading {
	digits := strings.TrimPrefix(strings.ToLower(s), "0x")
	if strings.Trim(digits, "0123456789abcdef") == "" {
		if b, err := hex.DecodeString(digits); err == nil && len(b) > 0 {
			return []Reading{{Hex, b}}
		}
		return nil
	}
	var readings []Reading
	if b, err := base64.StdEncoding.DecodeString(s); err == nil {
		readings = append(readings, Reading{Base64, b})
	}
	if len(s) <= maxBase58 {
		if b, err := base58.Decode(s); err == nil {
			readings = append(readings, Reading{Base58, b})
		}
	}
	return readings
}

// PublicScheme returns the one built-in scheme whose public keys have that
// many bytes, or "".
func PublicScheme(size int) string {
	switch size {
	case 32:
		return peerstore.Ed25519
	case 33, 65:
		return peerstore.Secp256k1
	case 48, 96:
		return peerstore.BLS12381
	case 1952:
		return peerstore.MLDSA65
	}
	return ""
}

// Ethereum returns the secp256k1 key whose two coordinates are b, with no prefix, as Besu writes it.
func Ethereum(b []byte) (peerstore.Key, bool) {
	key, err := peerstore.NewKey(peerstore.Secp256k1, append([]byte{4}, b...))
	return key, err == nil
}

// ErrBeforeJSON is for a file that HasJSON but starts with something else.
var ErrBeforeJSON = errors.New("there is text before its JSON, such as a comment or HTTP headers: remove that")

var jsonLine = regexp.MustCompile(`(?m)^[ \t]*(\{\s*"[^"\n]*"\s*:|\[\s*\d+\s*,)`)

// HasJSON reports whether some line starts a JSON object or array of numbers.
func HasJSON(data []byte) bool { return jsonLine.Match(data) }
