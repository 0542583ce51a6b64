package peerstore

import (
	"bytes"
	"context"
	"fmt"
	"strings"
)

// Signer signs with a validator's key, which may live in another process or
// in hardware.
type Signer interface {
	// Key returns the public key.
	Key() Key
	// Sign signs the whole of msg as the key's scheme prescribes.
	Sign(msg []byte) ([]byte, error)
}

// ContextSigner is a Signer whose work can be cancelled, as a remote one's can.
// BindContext, Binding.SignContext and node.New call it in place of Sign.
type ContextSigner interface {
	Signer
	// SignContext is Sign, and gives up when ctx ends.
	SignContext(ctx context.Context, msg []byte) ([]byte, error)
}

func sign(ctx context.Context, signer Signer, msg []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if remote, ok := signer.(ContextSigner); ok {
		return remote.SignContext(ctx, msg)
	}
	return signer.Sign(msg)
}

// PrivateKey is a Signer that holds its secret in memory.
type PrivateKey struct {
	scheme SigningScheme
	key    Key
	secret []byte
}

// GenerateKey returns a new random key of a registered SigningScheme.
func GenerateKey(scheme string) (*PrivateKey, error) {
	s, err := signingScheme(scheme)
	if err != nil {
		return nil, err
	}
	secret, err := s.Generate()
	if err != nil {
		return nil, fmt.Errorf("generate %s key: %w", s.Name(), err)
	}
	return NewPrivateKey(scheme, secret)
}

// NewPrivateKey returns the key with this secret, in the form that Secret
// gives. For Ed25519 that is the 32-byte seed.
func NewPrivateKey(scheme string, secret []byte) (*PrivateKey, error) {
	s, err := signingScheme(scheme)
	if err != nil {
		return nil, err
	}
	public, err := s.Public(secret)
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrInvalidKey, s.Name(), err)
	}
	key, err := NewKey(s.Name(), public)
	if err != nil {
		return nil, err
	}
	return &PrivateKey{scheme: s, key: key, secret: bytes.Clone(secret)}, nil
}

func signingScheme(name string) (SigningScheme, error) {
	s, ok := LookupScheme(strings.ToLower(name))
	if !ok {
		return nil, unknownScheme(name)
	}
	signing, ok := s.(SigningScheme)
	if !ok {
		return nil, fmt.Errorf("key scheme %q only verifies: sign the binding with the key's own tool", s.Name())
	}
	return signing, nil
}

// Key returns the public key.
func (p *PrivateKey) Key() Key { return p.key }

// Sign signs msg.
func (p *PrivateKey) Sign(msg []byte) ([]byte, error) { return p.scheme.Sign(p.secret, msg) }

// Secret returns a copy of the secret.
func (p *PrivateKey) Secret() []byte { return bytes.Clone(p.secret) }

// String names the public key only, so that printing leaks no secret.
func (p *PrivateKey) String() string { return "private key of " + p.key.Short() }

// GoString is String, for the %#v verb.
func (p *PrivateKey) GoString() string { return p.String() }
