package peerstore

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/decred/dcrd/dcrec/secp256k1/v4"
	"github.com/decred/dcrd/dcrec/secp256k1/v4/ecdsa"
)

// secp256k1Scheme is ECDSA over the SHA-256 of the message. Its secret is the
// 32-byte scalar, and its canonical public key is the compressed point.
type secp256k1Scheme struct{}

const secp256k1ScalarSize = 32

func (secp256k1Scheme) Name() string { return Secp256k1 }

func (secp256k1Scheme) ParsePublic(public []byte) ([]byte, error) {
	if n := len(public); n != secp256k1.PubKeyBytesLenCompressed && n != secp256k1.PubKeyBytesLenUncompressed {
		return nil, fmt.Errorf("the public key has %d bytes, want 33 or 65", n)
	}
	key, err := secp256k1.ParsePubKey(public)
	if err != nil {
		return nil, errors.New("the public key is not a point on the curve")
	}
	return key.SerializeCompressed(), nil
}

// Verify takes r||s or DER, with a high or a low s: OpenSSL and HSMs make both.
func (secp256k1Scheme) Verify(public, msg, sig []byte) error {
	key, err := secp256k1.ParsePubKey(public)
	if err != nil {
		return ErrBadSignature
	}
	digest := sha256.Sum256(msg)
	// DER can be 64 bytes long too, so the length does not tell the forms apart.
	der, derErr := ecdsa.ParseDERSignature(sig)
	if derErr == nil && der.Verify(digest[:], key) {
		return nil
	}
	if len(sig) != 2*secp256k1ScalarSize {
		if derErr != nil {
			return fmt.Errorf("its %d bytes are neither DER nor the 64 of r||s", len(sig))
		}
		return ErrBadSignature
	}
	var r, s secp256k1.ModNScalar
	overflow := r.SetByteSlice(sig[:secp256k1ScalarSize]) || s.SetByteSlice(sig[secp256k1ScalarSize:])
	if overflow || !ecdsa.NewSignature(&r, &s).Verify(digest[:], key) {
		return ErrBadSignature
	}
	return nil
}

func (secp256k1Scheme) Generate() ([]byte, error) {
	key, err := secp256k1.GeneratePrivateKey()
	if err != nil {
		return nil, err
	}
	return key.Serialize(), nil
}

func (secp256k1Scheme) Public(secret []byte) ([]byte, error) {
	key, err := secp256k1FromSecret(secret)
	if err != nil {
		return nil, err
	}
	return key.PubKey().SerializeCompressed(), nil
}

// Sign returns r||s with a low s and the nonce of RFC 6979.
func (secp256k1Scheme) Sign(secret, msg []byte) ([]byte, error) {
	key, err := secp256k1FromSecret(secret)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(msg)
	return ecdsa.SignCompact(key, digest[:], true)[1:], nil // without the recovery byte
}

func secp256k1FromSecret(secret []byte) (*secp256k1.PrivateKey, error) {
	if err := checkSize("the secret", secret, secp256k1ScalarSize); err != nil {
		return nil, err
	}
	var scalar secp256k1.ModNScalar
	if overflow := scalar.SetByteSlice(secret); overflow || scalar.IsZero() {
		return nil, errors.New("the secret is zero or not below the order of the curve")
	}
	return secp256k1.NewPrivateKey(&scalar), nil
}
