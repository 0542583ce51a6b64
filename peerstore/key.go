package peerstore

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unique"
)

// MaxKeySize is the length in bytes of the longest public key of any scheme.
// It leaves room for the rest of a binding within MaxSignedSize.
const MaxKeySize = 3072

// ErrInvalidKey is returned for text or bytes that are not a validator key.
var ErrInvalidKey = errors.New("invalid validator key")

// Key is a validator's public key together with its scheme. It is one word
// long, and comparable: two Keys are == exactly when they are the same key,
// however they were written. The zero Key stands for no key.
type Key struct{ h unique.Handle[keyData] }

type keyData struct{ scheme, public string }

// NewKey returns the key with these public bytes. A registered scheme checks
// them and brings them to canonical form. Any other scheme's key is taken as
// it is: it can be pinned, but it verifies no signature.
func NewKey(scheme string, public []byte) (Key, error) {
	scheme = strings.ToLower(scheme)
	key, err := uncheckedKey(scheme, public)
	s, ok := LookupScheme(scheme)
	if err != nil || !ok {
		return key, err
	}
	if public, err = s.ParsePublic(public); err != nil {
		return Key{}, fmt.Errorf("%w: %s: %w", ErrInvalidKey, scheme, err)
	}
	return uncheckedKey(scheme, public)
}

// uncheckedKey skips the scheme's own check, which can cost a curve operation.
func uncheckedKey(scheme string, public []byte) (Key, error) {
	if err := checkSchemeName(scheme); err != nil {
		return Key{}, fmt.Errorf("%w: %w", ErrInvalidKey, err)
	}
	if len(public) == 0 || len(public) > MaxKeySize {
		return Key{}, fmt.Errorf("%w: it has %d bytes, want 1 to %d", ErrInvalidKey, len(public), MaxKeySize)
	}
	return Key{unique.Make(keyData{scheme, string(public)})}, nil
}

// parseUncheckedKey reads the output of String as uncheckedKey would.
func parseUncheckedKey(s string) (Key, error) {
	scheme, digits, _ := strings.Cut(s, ":")
	public, err := hex.DecodeString(digits)
	if err != nil {
		return Key{}, fmt.Errorf("%w: %w", ErrInvalidKey, err)
	}
	return uncheckedKey(scheme, public)
}

// ParseKey reads a key written as scheme:hex. Letter case, a 0x before the
// hex and white space around the whole do not matter.
func ParseKey(s string) (Key, error) {
	scheme, digits, ok := strings.Cut(strings.TrimSpace(s), ":")
	if !ok {
		return Key{}, fmt.Errorf("%w %.40q: write it as scheme:hex, such as ed25519: and 64 hex digits", ErrInvalidKey, s)
	}
	public, err := hex.DecodeString(strings.TrimPrefix(strings.ToLower(digits), "0x"))
	if err != nil {
		return Key{}, fmt.Errorf("%w %.40q: the part after the colon must be an even number of hex digits", ErrInvalidKey, s)
	}
	return NewKey(scheme, public)
}

func (k Key) data() keyData {
	if k.IsZero() {
		return keyData{}
	}
	return k.h.Value()
}

// IsZero reports whether k is the zero Key.
func (k Key) IsZero() bool { return k == Key{} }

// Scheme returns the name of the key's scheme.
func (k Key) Scheme() string { return k.data().scheme }

// Bytes returns a copy of the public key, in its scheme's canonical form.
func (k Key) Bytes() []byte { return []byte(k.data().public) }

// String returns the key as scheme:hex, or "" for the zero Key.
func (k Key) String() string {
	if k.IsZero() {
		return ""
	}
	return k.Scheme() + ":" + hex.EncodeToString(k.Bytes())
}

// Short returns the scheme and the ends of the key, for tables and messages.
func (k Key) Short() string {
	d := k.data()
	if len(d.public) <= 8 {
		return k.String()
	}
	return fmt.Sprintf("%s:%x..%x", d.scheme, d.public[:4], d.public[len(d.public)-2:])
}

// Compare orders keys by scheme name, then by their bytes.
func (k Key) Compare(other Key) int {
	a, b := k.data(), other.data()
	return cmp.Or(cmp.Compare(a.scheme, b.scheme), cmp.Compare(a.public, b.public))
}

// MarshalText returns the key as String does.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what ParseKey does. Empty text gives the zero Key.
func (k *Key) UnmarshalText(text []byte) error {
	parsed, err := ParseKey(string(text))
	if err != nil && len(text) > 0 {
		return err
	}
	*k = parsed
	return nil
}

// AppendBinary appends the length of the scheme's name in one byte, that name,
// and the public key. The zero Key adds nothing. The error is always nil.
func (k Key) AppendBinary(b []byte) ([]byte, error) {
	if k.IsZero() {
		return b, nil
	}
	d := k.data()
	return append(append(append(b, byte(len(d.scheme))), d.scheme...), d.public...), nil
}

// MarshalBinary returns what AppendBinary appends.
func (k Key) MarshalBinary() ([]byte, error) { return k.AppendBinary(nil) }

// UnmarshalBinary reads what MarshalBinary wrote, and checks it as NewKey does.
func (k *Key) UnmarshalBinary(data []byte) error {
	if len(data) == 0 {
		*k = Key{}
		return nil
	}
	end := 1 + int(data[0])
	if end > len(data) {
		return fmt.Errorf("%w: it is cut short", ErrInvalidKey)
	}
	parsed, err := NewKey(string(data[1:end]), data[end:])
	if err == nil {
		*k = parsed
	}
	return err
}

// Verify checks that sig is this key's signature of msg. Its error matches
// ErrBadSignature or ErrUnknownScheme.
func (k Key) Verify(msg, sig []byte) error {
	s, ok := LookupScheme(k.Scheme())
	if !ok {
		return unknownScheme(k.Scheme())
	}
	err := s.Verify(k.Bytes(), msg, sig)
	if err == nil || errors.Is(err, ErrBadSignature) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrBadSignature, err)
}
