package peerstore

import (
	"crypto/ed25519"
	"errors"
	"fmt"

	"github.com/oasisprotocol/curve25519-voi/curve"
)

// ed25519Scheme is pure Ed25519 (RFC 8032). Its secret is the 32-byte seed.
type ed25519Scheme struct{}

func (ed25519Scheme) Name() string { return Ed25519 }

// ParsePublic takes bytes that are no point: they verify nothing, and can be pinned.
func (ed25519Scheme) ParsePublic(public []byte) ([]byte, error) {
	if err := checkSize("the public key", public, ed25519.PublicKeySize); err != nil {
		return nil, err
	}
	point, err := curve.NewEdwardsPoint().SetCompressedY((*curve.CompressedEdwardsY)(public))
	if err == nil && point.IsSmallOrder() {
		return nil, errors.New("the public key is a point of small order, for which anybody can sign")
	}
	return public, nil
}

func (ed25519Scheme) Verify(public, msg, sig []byte) error {
	if err := checkSize("it", sig, ed25519.SignatureSize); err != nil {
		return err
	}
	if len(public) != ed25519.PublicKeySize || !ed25519.Verify(public, msg, sig) {
		return ErrBadSignature
	}
	return nil
}

func (ed25519Scheme) Generate() ([]byte, error) { return randomSeed(ed25519.SeedSize) }

func (ed25519Scheme) Public(secret []byte) ([]byte, error) {
	key, err := ed25519FromSeed(secret)
	if err != nil {
		return nil, err
	}
	return key[ed25519.SeedSize:], nil
}

func (ed25519Scheme) Sign(secret, msg []byte) ([]byte, error) {
	key, err := ed25519FromSeed(secret)
	if err != nil {
		return nil, err
	}
	return ed25519.Sign(key, msg), nil
}

func ed25519FromSeed(seed []byte) (ed25519.PrivateKey, error) {
	if len(seed) != ed25519.SeedSize {
		return nil, fmt.Errorf("the secret has %d bytes, want a seed of %d", len(seed), ed25519.SeedSize)
	}
	return ed25519.NewKeyFromSeed(seed), nil
}
