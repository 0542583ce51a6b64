package peerstore

import (
	"bytes"
	"crypto/rand"
	"crypto/sha3"
	"errors"
	"fmt"

	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
)

func init() { mustRegister(mldsaScheme{}) }

// mldsaScheme is pure ML-DSA-65 (FIPS 204) with an empty context. Its secret
// is the 32-byte seed or, for files that kept no seed, the expanded key.
type mldsaScheme struct{}

func (mldsaScheme) Name() string { return MLDSA65 }

func (mldsaScheme) ParsePublic(public []byte) ([]byte, error) {
	if len(public) != mldsa65.PublicKeySize {
		return nil, fmt.Errorf("the public key has %d bytes, want %d", len(public), mldsa65.PublicKeySize)
	}
	return public, nil
}

func (mldsaScheme) Verify(public, msg, sig []byte) error {
	if len(sig) != mldsa65.SignatureSize {
		return fmt.Errorf("it has %d bytes, want %d", len(sig), mldsa65.SignatureSize)
	}
	var key mldsa65.PublicKey
	if key.UnmarshalBinary(public) != nil || !mldsa65.Verify(&key, msg, nil, sig) {
		return ErrBadSignature
	}
	return nil
}

func (mldsaScheme) Generate() ([]byte, error) {
	seed := make([]byte, mldsa65.SeedSize)
	_, err := rand.Read(seed)
	return seed, err
}

func (mldsaScheme) Public(secret []byte) ([]byte, error) {
	public, _, err := mldsaFromSecret(secret)
	return public, err
}

func (mldsaScheme) Sign(secret, msg []byte) ([]byte, error) {
	_, key, err := mldsaFromSecret(secret)
	if err != nil {
		return nil, err
	}
	sig := make([]byte, mldsa65.SignatureSize)
	if err := mldsa65.SignTo(key, msg, nil, true, sig); err != nil {
		return nil, err
	}
	return sig, nil
}

func mldsaFromSecret(secret []byte) ([]byte, *mldsa65.PrivateKey, error) {
	if len(secret) == mldsa65.SeedSize {
		public, key := mldsa65.NewKeyFromSeed((*[mldsa65.SeedSize]byte)(secret))
		return public.Bytes(), key, nil
	}
	var key mldsa65.PrivateKey
	if key.UnmarshalBinary(secret) != nil {
		return nil, nil, fmt.Errorf("the secret has %d bytes, want a seed of %d or an expanded key of %d",
			len(secret), mldsa65.SeedSize, mldsa65.PrivateKeySize)
	}
	// After its two 32-byte seeds, an expanded key holds the hash of its public key.
	public := key.Public().(*mldsa65.PublicKey).Bytes()
	if !bytes.Equal(secret[64:128], sha3.SumSHAKE256(public, 64)) {
		return nil, nil, errors.New("the expanded key is damaged: its parts do not agree")
	}
	return public, &key, nil
}
