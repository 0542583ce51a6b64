package peerstore

import (
	"bytes"
	"crypto/sha3"
	"errors"
	"fmt"

	"github.com/cloudflare/circl/sign/mldsa/mldsa65"
)

// mldsaScheme is pure ML-DSA-65 (FIPS 204) with an empty context. Its secret
// is the 32-byte seed or, for files that kept no seed, the expanded key.
type mldsaScheme struct{}

func (mldsaScheme) Name() string { return MLDSA65 }

func (mldsaScheme) ParsePublic(public []byte) ([]byte, error) {
	return public, checkSize("the public key", public, mldsa65.PublicKeySize)
}

func (mldsaScheme) Verify(public, msg, sig []byte) error {
	if err := checkSize("it", sig, mldsa65.SignatureSize); err != nil {
		return err
	}
	var key mldsa65.PublicKey
	if key.UnmarshalBinary(public) != nil || !mldsa65.Verify(&key, msg, nil, sig) {
		return ErrBadSignature
	}
	return nil
}

func (mldsaScheme) Generate() ([]byte, error) { return randomSeed(mldsa65.SeedSize) }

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
