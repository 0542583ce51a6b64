package peerstore

import (
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/cloudflare/circl/ecc/bls12381"
)

// blsCiphersuite is Ethereum's. circl's sign/bls has only the basic suite, so
// the scheme is put together from circl's groups.
const blsCiphersuite = "BLS_SIG_BLS12381G2_XMD:SHA-256_SSWU_RO_POP_"

// blsScheme has keys in G1 and signatures in G2, both compressed. Its secret
// is the 32-byte big-endian scalar.
type blsScheme struct{}

func (blsScheme) Name() string { return BLS12381 }

// ParsePublic also takes the uncompressed point, which CometBFT writes.
func (blsScheme) ParsePublic(public []byte) ([]byte, error) {
	key, err := blsPoint(public)
	if err != nil {
		return nil, err
	}
	return key.BytesCompressed(), nil
}

func (blsScheme) Verify(public, msg, sig []byte) error {
	if err := checkSize("it", sig, bls12381.G2SizeCompressed); err != nil {
		return err
	}
	key, err := blsPoint(public)
	var point bls12381.G2
	if err != nil || point.SetBytes(sig) != nil || point.IsIdentity() {
		return ErrBadSignature
	}
	// e(key, H(msg)) = e(generator, signature)
	quotient := bls12381.ProdPairFrac(
		[]*bls12381.G1{key, bls12381.G1Generator()},
		[]*bls12381.G2{blsHash(msg), &point},
		[]int{1, -1},
	)
	if !quotient.IsIdentity() {
		return errors.New("it must use the POP ciphersuite, as Ethereum does; CometBFT's signer uses NUL, so sign with its key file, or pin the key")
	}
	return nil
}

func (blsScheme) Generate() ([]byte, error) {
	var scalar bls12381.Scalar
	for scalar.IsZero() == 1 {
		if err := scalar.Random(rand.Reader); err != nil {
			return nil, err
		}
	}
	return scalar.MarshalBinary()
}

func (blsScheme) Public(secret []byte) ([]byte, error) {
	scalar, err := blsScalar(secret)
	if err != nil {
		return nil, err
	}
	var key bls12381.G1
	key.ScalarMult(scalar, bls12381.G1Generator())
	return key.BytesCompressed(), nil
}

func (blsScheme) Sign(secret, msg []byte) ([]byte, error) {
	scalar, err := blsScalar(secret)
	if err != nil {
		return nil, err
	}
	var sig bls12381.G2
	sig.ScalarMult(scalar, blsHash(msg))
	return sig.BytesCompressed(), nil
}

func blsHash(msg []byte) *bls12381.G2 {
	var point bls12381.G2
	point.Hash(msg, []byte(blsCiphersuite))
	return &point
}

// blsPoint refuses the identity, for which anyone can sign. SetBytes checks the subgroup.
func blsPoint(public []byte) (*bls12381.G1, error) {
	if n := len(public); n != bls12381.G1SizeCompressed && n != bls12381.G1Size {
		return nil, fmt.Errorf("the public key has %d bytes, want %d or %d", n, bls12381.G1SizeCompressed, bls12381.G1Size)
	}
	var key bls12381.G1
	if key.SetBytes(public) != nil || key.IsIdentity() {
		return nil, errors.New("the public key is not a point of G1 other than the identity")
	}
	return &key, nil
}

func blsScalar(secret []byte) (*bls12381.Scalar, error) {
	if err := checkSize("the secret", secret, bls12381.ScalarSize); err != nil {
		return nil, err
	}
	var scalar bls12381.Scalar
	if scalar.UnmarshalBinary(secret) != nil || scalar.IsZero() == 1 {
		return nil, errors.New("the secret, read big-endian, is zero or not below the order of the group")
	}
	return &scalar, nil
}
