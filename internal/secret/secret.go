// Package secret makes a libp2p host private. A connection reaches the host only
// after both ends have proved that they share a secret, so no protocol needs a
// check of its own. It does not hide the host's peer ID, nor that it is there.
package secret

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/foggara/foggara/internal/text"
)

const (
	// MaxSecrets is how many secrets a host accepts at once.
	MaxSecrets = 4
	// MaxFileSize bounds a file of secrets.
	MaxFileSize = 4 << 10

	keySize = 32
)

// Key is a secret.
type Key [keySize]byte

// New returns a random Key.
func New() (k Key) {
	_, _ = rand.Read(k[:]) // never fails
	return k
}

// ID names the key in public.
func (k Key) ID() string { return hex.EncodeToString(k.mac([]byte("foggara/secret/id"))[:4]) }

func (k Key) mac(message []byte) []byte {
	h := hmac.New(sha256.New, k[:])
	h.Write(message)
	return h.Sum(nil)
}

// Check returns keys without repeats, if a host can use them.
func Check(keys []Key) (distinct []Key, err error) {
	for _, k := range keys {
		if k == (Key{}) {
			return nil, errors.New("a secret is all zeros: make a random one")
		}
		if !slices.Contains(distinct, k) {
			distinct = append(distinct, k)
		}
	}
	switch n := len(distinct); {
	case n == 0:
		return nil, errors.New("there is no secret")
	case n > MaxSecrets:
		return nil, fmt.Errorf("there are %d secrets, and a node takes at most %d: leave out the oldest", n, MaxSecrets)
	}
	return distinct, nil
}

// Marshal returns keys as a file, one to a line.
func Marshal(keys []Key) (file []byte) {
	for _, k := range keys {
		file = append(hex.AppendEncode(file, k[:]), '\n')
	}
	return file
}

// Parse reads a file of secrets. No error quotes it.
func Parse(file []byte) ([]Key, error) {
	if len(file) > MaxFileSize {
		return nil, fmt.Errorf("it is larger than %d bytes, so it is no file of secrets", MaxFileSize)
	}
	file, err := text.Decode(file)
	if err != nil {
		return nil, err
	}
	var keys []Key
	for i, line := range strings.Split(string(file), "\n") {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsSeq(line) {
			raw, err := hex.DecodeString(word)
			if err != nil || len(raw) != keySize {
				return nil, fmt.Errorf("line %d is not a secret, which is %d hex digits", i+1, 2*keySize)
			}
			keys = append(keys, Key(raw))
		}
	}
	return Check(keys)
}
