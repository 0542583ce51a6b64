package peerstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/crypto/cryptobyte"
)

// Bounds on a binding.
const (
	// MaxNetworkSize is the length in bytes of the longest network name.
	MaxNetworkSize = 255
	// MaxSignedSize is the most that SignedBytes returns.
	MaxSignedSize = 4096
	// MaxSignatureSize is the length in bytes of the longest signature.
	MaxSignatureSize = 8 << 10

	maxPeerIDSize = 128
	maxExpiry     = 253402300799999 // the end of the year 9999, in milliseconds
)

// No vote format starts with 0xff and this text, so a signature made for a
// binding means nothing else.
const (
	bindingFamily = "\xfffoggara/binding/"
	bindingTag    = bindingFamily + "1"
)

// Binding says that on one network a validator key speaks through one peer.
// Of a key's bindings the one with the highest serial counts.
type Binding struct {
	Network   string
	Validator Key
	// Peer is empty in a revocation.
	Peer   peer.ID
	Serial uint64
	// Expiry is kept to the millisecond. The zero time means never.
	Expiry time.Time
	// Signature is the validator key's, of SignedBytes.
	Signature []byte
}

// Bind signs a binding that never expires, with the time in microseconds as
// its serial. An empty id makes a revocation. Where a higher serial may exist,
// fill in a Binding with Store.NextSerial and call Sign.
func Bind(signer Signer, network string, id peer.ID) (*Binding, error) {
	return BindContext(context.Background(), signer, network, id)
}

// BindContext is Bind, with a context for a ContextSigner.
func BindContext(ctx context.Context, signer Signer, network string, id peer.ID) (*Binding, error) {
	b := &Binding{Network: network, Validator: signer.Key(), Peer: id, Serial: above(0, time.Now())}
	if err := b.SignContext(ctx, signer); err != nil {
		return nil, err
	}
	return b, nil
}

// above returns the time as a serial or sequence number, or the first number
// after floor if the clock is behind it.
func above(floor uint64, now time.Time) uint64 {
	return max(floor, floor+1, uint64(max(now.UnixMicro(), 0)))
}

// IsRevocation reports whether b names no peer.
func (b *Binding) IsRevocation() bool { return b.Peer == "" }

// Check reports whether every field but the signature is well formed.
func (b *Binding) Check() error {
	if err := checkNetwork(b.Network); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidBinding, err)
	}
	switch ms := b.Expiry.UnixMilli(); {
	case b.Validator.IsZero():
		return fmt.Errorf("%w: it names no validator key", ErrInvalidBinding)
	case b.Expiry.IsZero():
	case b.IsRevocation():
		return fmt.Errorf("%w: a revocation cannot expire", ErrInvalidBinding)
	case ms <= 0 || ms > maxExpiry:
		return fmt.Errorf("%w: its expiry must lie between 1970 and 9999", ErrInvalidBinding)
	}
	if b.IsRevocation() {
		return nil
	}
	if _, err := peer.IDFromBytes([]byte(b.Peer)); err != nil || len(b.Peer) > maxPeerIDSize {
		return fmt.Errorf("%w: its peer is not a peer ID", ErrInvalidBinding)
	}
	return nil
}

func checkNetwork(name string) error {
	if name == "" || len(name) > MaxNetworkSize || !utf8.ValidString(name) {
		return fmt.Errorf("a network's name must be 1 to %d bytes of UTF-8", MaxNetworkSize)
	}
	return nil
}

// SignedBytes returns exactly the bytes that the validator key signs, or nil
// if Check fails. docs/protocol.md gives their layout.
func (b *Binding) SignedBytes() []byte {
	if b.Check() != nil {
		return nil
	}
	out := []byte(bindingTag)
	for _, field := range []string{b.Network, b.Validator.Scheme(), b.Validator.data().public, string(b.Peer)} {
		out = appendField(out, field)
	}
	var expiry uint64
	if !b.Expiry.IsZero() {
		expiry = uint64(b.Expiry.UnixMilli())
	}
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(out, b.Serial), expiry)
}

func appendField(out []byte, field string) []byte {
	return append(binary.BigEndian.AppendUint16(out, uint16(len(field))), field...)
}

// Sign sets the signature, and Validator if that is zero. It verifies the
// result, so a signer that hashes or encodes another way fails here.
func (b *Binding) Sign(signer Signer) error { return b.SignContext(context.Background(), signer) }

// SignContext is Sign, with a context for a ContextSigner.
func (b *Binding) SignContext(ctx context.Context, signer Signer) error {
	signed := *b
	if signed.Validator.IsZero() {
		signed.Validator = signer.Key()
	}
	if signer.Key() != signed.Validator {
		return fmt.Errorf("%w: the binding is for %s, not for %s: sign with that key", ErrInvalidKey, b.Validator.Short(), signer.Key().Short())
	}
	if err := signed.Check(); err != nil {
		return err
	}
	var err error
	if signed.Signature, err = sign(ctx, signer, signed.SignedBytes()); err != nil {
		return fmt.Errorf("sign binding: %w", err)
	}
	if err := signed.Verify(); err != nil {
		return err
	}
	*b = signed
	return nil
}

// Verify checks the fields and the signature. It does not look at the clock.
func (b *Binding) Verify() error {
	if err := b.checkSigned(); err != nil {
		return err
	}
	if err := b.Validator.Verify(b.SignedBytes(), b.Signature); err != nil {
		return fmt.Errorf("binding of %s: %w", b.Validator.Short(), err)
	}
	return nil
}

func (b *Binding) checkSigned() error {
	if n := len(b.Signature); n == 0 || n > MaxSignatureSize {
		return fmt.Errorf("%w: %w: it has %d bytes, want 1 to %d", ErrInvalidBinding, ErrBadSignature, n, MaxSignatureSize)
	}
	return b.Check()
}

// expired reports whether b has an expiry that is not after now.
func (b *Binding) expired(now time.Time) bool { return !b.Expiry.IsZero() && !now.Before(b.Expiry) }

// MarshalBinary returns the signed bytes, then the length-prefixed signature.
func (b *Binding) MarshalBinary() ([]byte, error) {
	if err := b.checkSigned(); err != nil {
		return nil, err
	}
	return appendField(b.SignedBytes(), string(b.Signature)), nil
}

// UnmarshalBinary reads what MarshalBinary wrote. It does not verify the
// signature, and leaves b as it was on an error.
func (b *Binding) UnmarshalBinary(data []byte) error {
	parsed, _, err := readBinding(data)
	if err == nil {
		err = checkCanonical(parsed.Validator)
	}
	if err != nil {
		return err
	}
	*b = *parsed
	return nil
}

// ParseBindingRequest reads the output of SignedBytes, so that a signer can
// see what it is asked to sign. The result has no signature.
func ParseBindingRequest(signedBytes []byte) (*Binding, error) {
	b, rest, err := readSignedBytes(signedBytes)
	if err != nil {
		return nil, err
	}
	if !rest.Empty() {
		return nil, fmt.Errorf("%w: %d bytes follow the request: copy the file as binary, unchanged", ErrInvalidBinding, len(rest))
	}
	if err := checkCanonical(b.Validator); err != nil {
		return nil, err
	}
	return b, nil
}

// readBinding also returns the part of data that is signed.
func readBinding(data []byte) (b *Binding, signed []byte, err error) {
	b, rest, err := readSignedBytes(data)
	if err != nil {
		return nil, nil, err
	}
	signed = data[:len(data)-len(rest)]
	var sig cryptobyte.String
	if !rest.ReadUint16LengthPrefixed(&sig) || !rest.Empty() {
		return nil, nil, fmt.Errorf("%w: it does not end with one whole signature", ErrInvalidBinding)
	}
	b.Signature = bytes.Clone(sig)
	return b, signed, b.checkSigned()
}

// readSignedBytes does no curve arithmetic, so the key is not yet known to be
// valid in its scheme: checkCanonical tells.
func readSignedBytes(data []byte) (*Binding, cryptobyte.String, error) {
	fields, ok := bytes.CutPrefix(data, []byte(bindingTag))
	if !ok && len(data) > len(bindingFamily) && bytes.HasPrefix(data, []byte(bindingFamily)) {
		return nil, nil, fmt.Errorf("%w: its %w: upgrade foggara", ErrInvalidBinding, ErrNewerFormat)
	}
	if !ok {
		return nil, nil, fmt.Errorf("%w: it does not start with the byte 0xff and %q", ErrInvalidBinding, bindingTag[1:])
	}
	in := cryptobyte.String(fields)
	var network, scheme, public, id cryptobyte.String
	var serial, expiry uint64
	if !in.ReadUint16LengthPrefixed(&network) || !in.ReadUint16LengthPrefixed(&scheme) ||
		!in.ReadUint16LengthPrefixed(&public) || !in.ReadUint16LengthPrefixed(&id) ||
		!in.ReadUint64(&serial) || !in.ReadUint64(&expiry) {
		return nil, nil, fmt.Errorf("%w: it is cut short", ErrInvalidBinding)
	}
	key, err := uncheckedKey(string(scheme), public)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", ErrInvalidBinding, err)
	}
	b := &Binding{Network: string(network), Validator: key, Peer: peer.ID(id), Serial: serial}
	if expiry != 0 {
		b.Expiry = time.UnixMilli(int64(min(expiry, maxExpiry+1))).UTC()
	}
	return b, in, b.Check()
}

// checkCanonical keeps one key from having two histories under two encodings.
func checkCanonical(k Key) error {
	canonical, err := NewKey(k.Scheme(), k.Bytes())
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidBinding, err)
	}
	if canonical != k {
		return fmt.Errorf("%w: its key must be written as %s", ErrInvalidBinding, canonical.Short())
	}
	return nil
}
