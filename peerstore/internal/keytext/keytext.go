// Package keytext holds what key files and set files have in common: how a
// key's bytes are spelled, and how CometBFT and Cosmos write one in JSON. No
// error of this package repeats its input, which may be a secret.
package keytext

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/foggara/foggara/peerstore"
	"github.com/mr-tron/base58"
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

// Typed is a key in JSON: {"type": "tendermint/PubKeyEd25519", "value": ...}
// from CometBFT, or {"@type": "/cosmos.crypto.ed25519.PubKey", "key": ...}
// from the Cosmos SDK.
type Typed struct {
	Type    string `json:"type"`
	Value   string `json:"value"`
	TypeURL string `json:"@type"`
	Key     string `json:"key"`
}

// Decode returns the key's scheme and bytes, and whether they are a secret. A
// type with no built-in scheme gives its own name in lower case, like sr25519.
func (t Typed) Decode() (scheme string, key []byte, private bool, err error) {
	name, value := t.Type, t.Value
	if name == "" {
		name, value = t.TypeURL, t.Key
	}
	name = strings.ToLower(strings.TrimSpace(name[strings.LastIndex(name, "/")+1:]))
	before, after, private := strings.Cut(name, "privkey")
	if !private {
		var ok bool
		if before, after, ok = strings.Cut(name, "pubkey"); !ok {
			return "", nil, false, errors.New("the key has no type such as tendermint/PubKeyEd25519")
		}
	}
	scheme = after
	if before != "" {
		scheme = strings.TrimSuffix(before, ".")
		scheme = scheme[strings.LastIndex(scheme, ".")+1:]
	}
	if key, err = base64.StdEncoding.DecodeString(strings.TrimSpace(value)); err != nil || len(key) == 0 {
		return "", nil, false, errors.New("the key's value is missing or not base64")
	}
	return strings.ReplaceAll(scheme, "_", ""), key, private, nil
}

// JSONError says where in data a JSON error lies, without quoting from it.
func JSONError(data []byte, err error) error {
	line := func(offset int64) int {
		return 1 + strings.Count(string(data[:min(offset, int64(len(data)))]), "\n")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not valid JSON", line(syntax.Offset))
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("the JSON field %q has the wrong type", mismatch.Field)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the JSON is cut short")
	}
	return errors.New("the JSON has a value of the wrong type")
}

// ErrBeforeJSON is for a file that HasJSON but starts with something else.
var ErrBeforeJSON = errors.New("there is text before its JSON, such as a comment or HTTP headers: remove that")

var jsonLine = regexp.MustCompile(`(?m)^[ \t]*(\{\s*"[^"\n]*"\s*:|\[\s*\d+\s*,)`)

// HasJSON reports whether some line starts a JSON object or array of numbers.
func HasJSON(data []byte) bool { return jsonLine.Match(data) }
